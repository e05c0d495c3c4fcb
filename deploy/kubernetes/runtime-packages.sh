#!/usr/bin/env bash
# Prints the Debian packages of the libraries that the given programs link, but for varden's own.
set -euo pipefail

readelf --dynamic "$@" | sed -n '/libvarden/d; s/.*NEEDED.*\[\(.*\)\]/*-linux-gnu\/\1/p' |
    xargs dpkg --search | sed 's/:.*//' | sort -u
