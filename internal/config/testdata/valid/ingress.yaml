version: 1
kubernetes: {}
services:
  - {name: http, listen: 10.0.0.100:80, l7: {ingress: {class: lbd}}}
  - {name: https, listen: 10.0.0.100:443, l7: {ingress: {class: lbd}, tls: {}}}
  - {name: inner, listen: 10.0.0.101:443, l7: {ingress: {class: nginx.internal}, tls: {certificates: []}}}
