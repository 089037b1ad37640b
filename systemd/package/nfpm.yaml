# Read by ./build, from the directory in which it has laid out the files.
name: lbd
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: net
priority: optional
maintainer: The lbd project
description: |
  load balancer that loses no request while its backends roll
  lbd forwards connections with XDP, and tells a draining backend from a dead
  one. An HTTP/2 proxy takes the connections that you select, for per-request
  balancing, canaries and retry budgets. It is made first for kube-apiservers.
depends: [passwd]
contents:
  - {src: usr, dst: /usr, type: tree}
  - {src: lbd.yaml, dst: /etc/lbd/lbd.yaml, type: config}
  - {src: needrestart.conf, dst: /etc/needrestart/conf.d/lbd.conf, type: config}
scripts:
  postinstall: postinst
  preremove: prerm
  postremove: postrm
