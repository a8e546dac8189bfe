#!/bin/sh
# For a folder that `python -m benchmarks.pack` made. It unpacks into that folder alone, and passes
# its flags to `python -m benchmarks.trial`. PYTHON names the Python that `pip inspect` described.
set -e
kit=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
if [ ! -d "$kit/unpacked" ]; then
    rm -rf "$kit/.unpacking"
    "$python" -W ignore::DeprecationWarning -m tarfile --extract "$kit/kit.tar.xz" "$kit/.unpacking"
    mv "$kit/.unpacking" "$kit/unpacked"
fi
export PYTHONPATH="$kit/unpacked/site${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1
exec "$python" -m benchmarks.trial --data "$kit/unpacked/data" "$@"
