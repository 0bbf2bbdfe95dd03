# shellcheck shell=sh disable=SC2154
# boot_keep_last_good PATH...: notes that the components now run with these files. The digests let a later
# look find drift, and the copies let a change that fails put the files back.

boot_keep_last_good() {
    sums=$boot_state/sealed.sums
    {
        [ ! -e "$sums" ] || while IFS= read -r line; do
            for path; do [ "${line#*  }" != "$path" ] || continue 2; done
            printf '%s\n' "$line"
        done <"$sums"
        for path; do
            [ -f "$path" ] || continue
            boot_copy "$path" "$boot_state/sealed$path"
            sha256sum -z -- "$path" | tr '\0' '\n'
        done
    } >"$boot_run/sealed.sums"
    boot_write "$sums" 600 <"$boot_run/sealed.sums"
}
