version: 1
services:
  - name: web
    listen: 10.0.0.100:80
    pool: web
    l7:
      routes:
        - {path: /a, method: FETCH, headers: [{name: "X Y", value: a}, {name: A}, {name: A, value: a, pattern: a}], queryParams: []}
        - {path: /b, pool: web, split: [{pool: web, weight: 0}, {pool: web, weight: 0}]}
        - path: /c
          filters:
            - {}
            - redirect: {scheme: https}
            - {fixedResponse: {}, urlRewrite: {hostname: a}}
            - requestRedirect: {statusCode: 200}
            - urlRewrite: {hostname: "a:80", path: {replacePrefixMatch: "/a?b"}}
            - fixedResponse: {statusCode: 204, body: text}
            - requestHeaderModifier: {remove: [Host], set: [{name: Content-Length, value: 1}, {name: A, value: "1\r\nB: 2"}]}
            - responseHeaderModifier: {}
            - sourceRanges: {allow: []}
            - sourceRanges:
        - path: /d
          pool: web
          filters:
            - fixedResponse: {body: hello}
            - responseHeaderModifier: {remove: [Server]}
            - sourceRanges: {allow: [10.0.0.0/8]}
        - {pathPrefix: /e, method: GET}
        - {pathPrefix: /e/f, method: GET, headers: [{name: A, value: a}]}
  - name: guarded
    listen: 10.0.0.100:81
    pool: web
    l7:
      select: {percent: 50}
      routes:
        - filters: [{sourceRanges: {deny: [10.0.0.0/8]}}]
  - name: passed-through
    listen: 10.0.0.100:82
    pool: web
    l7:
      fallback: passthrough
      routes:
        - filters: [{sourceRanges: {deny: [10.0.0.0/8]}}]
pools:
  - {name: web, backends: [{address: 10.0.0.1:80}]}
