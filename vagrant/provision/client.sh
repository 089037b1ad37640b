#!/bin/sh
# Installs curl, and calls the balanced address "web".
set -eu

if ! command -v curl >/dev/null; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq -y curl
fi

grep -q ' web$' /etc/hosts || echo '192.168.56.100 web' >>/etc/hosts
