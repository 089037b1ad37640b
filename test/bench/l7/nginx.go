package main

import (
	"fmt"

	"github.com/lbd/lbd/test/internal/pki"
)

// configureNginx runs the worker with no master, so that the process that is measured does the workload.
func (s *site) configureNginx(px *proxy) (args []string, err error) {
	var listen string
	if px.front.tls {
		listen += " ssl"
	}
	if px.front.http2 {
		listen += " http2" // Debian's nginx lacks the directive of that name.
	}
	connection := `proxy_set_header Connection "";`
	if px.clientPattern == upgrades {
		connection = "proxy_set_header Connection upgrade; proxy_set_header Upgrade $http_upgrade;"
	}
	path, err := s.write("nginx.conf", fmt.Appendf(nil, `daemon off;
master_process off;
user root; # Started by root, nginx would look for a group "nobody". Under other users this does nothing.
pid nginx.pid;
error_log stderr;
events { worker_connections %[1]d; }
http {
  access_log off;
  client_body_temp_path nginx-temp;
  proxy_temp_path nginx-temp;
  fastcgi_temp_path nginx-temp;
  scgi_temp_path nginx-temp;
  uwsgi_temp_path nginx-temp;

  keepalive_requests 1000000000;
  keepalive_timeout 10m;
  client_body_timeout 10m;
  proxy_read_timeout 10m;

  ssl_protocols TLSv1.3;
  ssl_conf_command Ciphersuites %[2]s;
  ssl_certificate %[3]q;
  ssl_certificate_key %[4]q;
  proxy_ssl_protocols TLSv1.3;
  proxy_ssl_conf_command Ciphersuites %[2]s;
  proxy_ssl_verify on;
  proxy_ssl_trusted_certificate %[5]q;
  proxy_ssl_name %[6]s;

  upstream bench {
    server %[7]s;
    keepalive %[8]d;
    keepalive_requests 1000000000;
    keepalive_timeout 10m;
  }
  server {
    listen %[9]s%[10]s backlog=4096;
    location / {
      proxy_pass %[11]s://bench;
      proxy_http_version 1.1;
      proxy_request_buffering off;
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $remote_addr;
      proxy_set_header X-Forwarded-Host $http_host;
      proxy_set_header X-Forwarded-Proto $scheme;
      %[12]s
    }
  }
}
`, 2*px.maxClients(), cipher, s.certificate.CertFile, s.certificate.KeyFile, s.authority.CertFile, pki.ServerName,
		px.backend, minRequests, px.address, listen, px.back.scheme(), connection))
	return []string{"nginx", "-e", "stderr", "-p", s.dir, "-c", path}, err
}
