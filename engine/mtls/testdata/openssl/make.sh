#!/bin/sh
# Makes the files beside it, the way that operators do. The keys guard nothing; the password is "secret".
set -eu
out=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

openssl req -x509 -newkey rsa:3072 -nodes -keyout ca.key -out ca.pem -subj /O=Test/CN=ca -days 36500
for name in good revoked; do
    openssl req -newkey rsa:3072 -nodes -keyout $name.key -subj /O=Test/CN=$name |
        openssl x509 -req -CA ca.pem -CAkey ca.key -days 36500 -out $name.pem
done
openssl pkcs8 -topk8 -in good.key -passout pass:secret -out good-pkcs8.key
openssl rsa -traditional -aes256 -in good.key -passout pass:secret -out good-legacy.key

# Without a crlnumber the list has version 1.
printf '[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\n' >ca.cnf
touch index
ca() { openssl ca -config ca.cnf -cert ca.pem -keyfile ca.key "$@"; }
ca -revoke revoked.pem
ca -gencrl -crldays 36500 -out crl-v1.pem
echo crlnumber=number >>ca.cnf
echo 01 >number
ca -gencrl -crldays 36500 -out crl-v2.pem

cp ./*.pem good-*.key revoked.key "$out"
