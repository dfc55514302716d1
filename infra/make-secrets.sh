#!/bin/sh
# Writes random secrets to the .env beside this script, where Compose looks for them.
set -eu

file=$(dirname "$0")/.env
if [ -e "$file" ]; then
  # PostgreSQL keeps the password that its volume was created with.
  echo "$file exists and is kept."
  exit 0
fi

secrets=
for name in RAY_AUTH_TOKEN POSTGRES_PASSWORD S3_ACCESS_KEY S3_SECRET_KEY; do
  value=$(od -An -v -N32 -tx1 /dev/urandom | tr -d ' \n')
  [ "${#value}" -eq 64 ] || exit 1
  secrets="$secrets$name=$value
"
done

umask 077
printf %s "$secrets" >"$file"
echo "Wrote $file."
