#!/bin/sh
# crun or runc for a lab host, which lacks some capabilities and may not lower an OOM score. CRI-O asks for both.
previous=
for word; do
    [ "$previous" != --bundle ] || sed -i -E 's/"oomScoreAdj": -[0-9]+/"oomScoreAdj": 0/
        s/"CAP_(SYS_RESOURCE|SYS_TIME|SYS_MODULE|PERFMON|BPF|CHECKPOINT_RESTORE)"/"CAP_CHOWN"/' "$word/config.json"
    previous=$word
done
exec /usr/libexec/crio/RUNTIME "$@"
