#!/bin/sh
# Installs the newest package in /vagrant/dist, and balances the lab's backends with it.
set -eu

arch=$(dpkg --print-architecture)
package=$(find /vagrant/dist -name "lbd_*_$arch.deb" -printf '%T@ %p\n' | sort -n | tail -n 1 | cut -d ' ' -f 2-)
if [ -z "$package" ]; then
	echo "dist/ holds no package for $arch; run 'make package', 'vagrant rsync' and 'vagrant provision'" >&2
	exit 1
fi
DEBIAN_FRONTEND=noninteractive dpkg --install --force-confold "$package"

cat >/etc/lbd/lbd.yaml <<'END'
version: 1
node:
  maxFlows: 65536
services:
  - name: web
    listen: 192.168.56.100:80
    pool: web
    balance: least-conn
  - name: web-l7
    listen: 192.168.56.100:8080
    pool: web
    l7: {}
pools:
  - name: web
    # The machines share one computer, so a slow answer is no sign of trouble.
    health: {path: /readyz, timeout: 1m, downAfter: 2m}
    backends:
      - {name: backend-1, address: 192.168.56.11:80}
      - {name: backend-2, address: 192.168.56.12:80}
      - {name: backend-3, address: 192.168.56.13:80}
END

systemctl enable --quiet lbd
systemctl reload-or-restart lbd
