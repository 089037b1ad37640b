# gRPC servers behind one address. lbd ends the clients' TLS and balances each
# call, so a client with a single connection uses every server.
version: 1
services:
  - name: orders
    listen: 10.0.0.100:443
    pool: orders
    l7:
      tls:
        certificates:
          - {certFile: orders.crt, keyFile: orders.key} # read again when they change
      goaway: {maxAge: 30m}
      routes:
        # Only these calls are safe to run twice.
        - name: reads
          pathPrefix: /shop.OrderReader
          retry: {grpcCodes: [UNAVAILABLE]}
pools:
  - name: orders
    backends:
      - {name: orders-1, address: 10.0.0.11:50051}
      - {name: orders-2, address: 10.0.0.12:50051}
    protocol: h2 # without tls, the default is HTTP/1.1
    health: {type: grpc}
    slowStart: 30s
