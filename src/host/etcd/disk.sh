# shellcheck shell=sh
# Reads the files of an etcd member that may not be running. The argument is etcd's data folder.

# Prints yes or no, and fails if it cannot tell. A log without a database is data too.
boot_holds_data() {
    found=
    if [ -e "$1/member" ] || [ -L "$1/member" ]; then
        found=$(find -L "$1/member" ! -type d) || return 1
    fi
    if [ -n "$found" ]; then echo yes; else echo no; fi
}

# Prints the database in lines of base64, and then the digest of a second reading of it. Between
# pieces it waits for a line on stdin, because boot holds only so much output that it has yet to save.
boot_send_database() {
    database=$1/member/snap/db piece=16777216
    left=$(stat -L -c %s -- "$database") || return 1
    while :; do
        head -c $piece <&3 | base64 -w 65536
        left=$((left - piece))
        [ $left -gt 0 ] || break
        echo @next
        read -r _ || return 1
    done 3<"$database"
    digest=$(sha256sum <"$database") && echo "sha256 ${digest%% *}"
}
