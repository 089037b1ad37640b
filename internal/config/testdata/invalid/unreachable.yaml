version: 1
services:
  - name: web
    listen: 10.0.0.100:80
    pool: p
    l7:
      routes:
        # Each of these takes something that none before it does.
        - {host: a.example.com, path: /v1}
        - {host: a.example.com, pathPrefix: /v1/}
        - {host: a.example.com, pathPrefix: /v10}
        - {host: a.example.com, path: /v2/}
        - {host: a.example.com, path: /v2}
        - {host: "*.example.com", pathPrefix: /v1}
        - {host: example.com, pathPrefix: /v1}
        - {host: a.b.example.com, pathPrefix: /v1}
        - {pathPrefix: /v1}
        # These take nothing.
        - {host: A.example.com., path: /v1}
        - {host: a.example.com, pathPrefix: /v10/x/y}
        - {host: b.example.com, path: /v1/}
        - {host: "*.example.org", pathPrefix: /v1}
        # A mistake makes no catch-all.
        - {pathPrefx: /typo}
        - {pathPrefix: /}
        - {host: example.org, path: /late}
        - {}
pools:
  - {name: p, backends: [{address: 10.0.0.11:80}]}
