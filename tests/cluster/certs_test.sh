#!/usr/bin/env bash
# `varden certs`, and certificates that a user made with openssl.
set -euo pipefail
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$work"' EXIT
cd "$work"

# refused TEXT COMMAND...
refused() {
    local text=$1 said
    shift
    if said=$("$@" 2>&1) || [[ $said != *"$text"* ]]; then
        echo "expected '$text' from $*, but got: $said" >&2
        exit 1
    fi
}

umask 0
"$VARDEN" certs made >/dev/null
[[ $(stat -c %a made/key.pem made/ca-key.pem made/cert.pem | xargs) == "600 600 644" ]]
openssl verify -x509_strict -CAfile made/ca.pem -verify_hostname varden made/cert.pem >/dev/null
"$VARDEN" certs second --authority made --days 2 >/dev/null
[[ $(echo second/*) == "second/ca.pem second/cert.pem second/key.pem" ]]
openssl verify -CAfile made/ca.pem -purpose sslclient second/cert.pem >/dev/null
refused "will expire" openssl x509 -in second/cert.pem -checkend $((3 * 86400))
refused "second/ca-key.pem" "$VARDEN" certs third --authority second

mkdir taken
echo mine >taken/key.pem
refused "never replaced" "$VARDEN" certs taken
[[ $(cat taken/*) == mine ]]

# broken FILE TEXT: the server refuses a folder in which FILE is standard input.
broken() {
    rm -rf broken
    cp -r made broken
    cat >"broken/$1"
    refused "$2" "$VARDEN" server --tls broken
}
broken key.pem "broken/key.pem is not the key of broken/cert.pem" <second/key.pem
broken cert.pem "broken/cert.pem is not a usable certificate" </dev/null
broken ca.pem "broken/ca.pem is not an authority's certificate" <made/key.pem
openssl pkey -in made/key.pem -aes128 -passout pass:word | broken key.pem "no passphrase"
refused "absent/ca.pem" "$VARDEN" server --tls absent

# issue FOLDER ISSUER EXTENSION...
issue() {
    local folder=$1 issuer=$2 extension words=()
    shift 2
    for extension; do words+=(-addext "$extension"); done
    [[ -z $issuer ]] || words+=(-CA "$issuer/cert.pem" -CAkey "$issuer/key.pem")
    mkdir "$folder"
    openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
        -subj "/CN=$folder" -keyout "$folder/key.pem" -out "$folder/cert.pem" "${words[@]}" 2>/dev/null
    cp root/cert.pem "$folder/ca.pem"
    [[ $issuer != middle ]] || cat middle/cert.pem >>"$folder/cert.pem"
}
issue root "" basicConstraints=CA:TRUE
issue middle root basicConstraints=CA:TRUE
issue host middle subjectAltName=DNS:localhost
issue user root extendedKeyUsage=clientAuth
issue website root extendedKeyUsage=serverAuth
sed -i 's/$/\r/' user/*.pem

"$VARDEN" server --tls host 2>log &
server=$!
until port=$(grep -oP 'listening on grpc://127.0.0.1:\K\d+' log); do
    kill -0 "$server"
    sleep 0.02
done
VARDEN_TLS=user "$VARDEN" check "localhost:$port" >/dev/null
refused "is not for the name '127.0.0.1'" "$VARDEN" check "127.0.0.1:$port" --tls user
refused "allow client authentication" "$VARDEN" check "localhost:$port" --tls website
