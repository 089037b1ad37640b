version: 1
node: {hook: userspace, interfaces: eth0, natPorts: 2000-3000}
services:
  - {name: web, listen: [0.0.0.0:80, "[::]:80"], pool: web}
pools:
  - {name: web, backends: [{address: 127.0.0.1:8080}, {address: 10.0.0.11:80}]}
