#!/bin/sh
# Serves the machine's name over HTTP. /readyz fails while /run/draining exists, and /slow takes days.
set -eu

if ! command -v nginx >/dev/null; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq -y nginx-light
fi

truncate --size 1G /var/www/slow
cat >/etc/nginx/sites-available/default <<'END'
server {
	listen 80 default_server;
	access_log off;
	default_type text/plain;

	# A connection lasts until its client ends it, so that one can be watched.
	client_header_timeout 24h;
	keepalive_timeout 24h;
	keepalive_time 24h;
	keepalive_requests 1000000000;

	location / {
		return 200 "$hostname\n";
	}
	location = /slow {
		alias /var/www/slow;
		limit_rate 1k;
	}
	location = /readyz {
		if (-e /run/draining) {
			return 503 "draining\n";
		}
		return 200 "ok\n";
	}
}
END

service nginx restart
