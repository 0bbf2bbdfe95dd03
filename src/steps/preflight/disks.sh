# shellcheck shell=sh
# Checks of folders, which need not exist yet. Each succeeds when the host does not have the problem.

# mount_column COLUMN FOLDER: of the mount that holds the folder, or will.
mount_column() {
    folder=$2
    until [ -e "$folder/" ]; do
        case $folder in */*) folder=${folder%/*} ;; *) folder= ;; esac
    done
    # Where mounts are stacked, the last is the one in effect.
    findmnt -n -o "$1" -T "$folder/" | tail -n 1
}

# is_mounted_without OPTION FOLDER
is_mounted_without() {
    case ,$(mount_column OPTIONS "$2"), in *",$1,"*) return 1 ;; esac
}

# can_hold_overlays FOLDER: overlayfs cannot write to these file systems.
can_hold_overlays() {
    case $(mount_column FSTYPE "$1") in overlay | nfs* | cifs | smb3 | ecryptfs | vfat | exfat) return 1 ;; esac
}

# holds_no_data FOLDER: it has at most what a new file system has, and what boot has set aside.
holds_no_data() {
    for entry in "$1"/*; do
        case ${entry##*/} in
        lost+found | unused-[0-9]* | replaced-* | boot-restore) ;;
        *) [ ! -e "$entry" ] || return 1 ;;
        esac
    done
}
