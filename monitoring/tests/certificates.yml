rule_files: [../lbd.rules.yml]
evaluation_interval: 1m
# The tests start at Unix time 0.
tests:
  - name: expiring fires 30 days ahead, and clears with a renewal
    interval: 1m
    input_series:
      - {series: 'lbd_certificate_expiry_timestamp_seconds{instance="a", kind="client", name="/proxy.crt"}', values: 2592600x19 31536000x10}
      - {series: 'lbd_certificate_lifetime_seconds{instance="a", kind="client", name="/proxy.crt"}', values: 31536000x30}
    alert_rule_test:
      - {alertname: LbdCertificateExpiring, eval_time: 14m, exp_alerts: []}
      - {alertname: LbdCertificateExpiring, eval_time: 21m, exp_alerts: []}
      - {alertname: LbdCertificateExpired, eval_time: 17m, exp_alerts: []}
      - alertname: LbdCertificateExpiring
        eval_time: 17m
        exp_alerts:
          - exp_labels: {instance: a, kind: client, name: /proxy.crt, severity: warning}
            exp_annotations:
              summary: "The client certificate /proxy.crt on a expires in 29d 23h 53m 0s."
              description: Renew it. lbd takes the new file or Secret without a reload.

  - name: expiring is quiet for 29 of 90 days, and for 8 of 24 hours
    interval: 1m
    input_series:
      - {series: 'lbd_certificate_expiry_timestamp_seconds{instance="a", kind="ingress", name="shop.test"}', values: 2505600x60}
      - {series: 'lbd_certificate_lifetime_seconds{instance="a", kind="ingress", name="shop.test"}', values: 7776000x60}
      - {series: 'lbd_certificate_expiry_timestamp_seconds{instance="a", kind="server", name="/lbd.crt"}', values: 28800x60}
      - {series: 'lbd_certificate_lifetime_seconds{instance="a", kind="server", name="/lbd.crt"}', values: 86400x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname=~"LbdCertificate.*"}[1h])
        eval_time: 60m
        exp_samples: []

  - name: expired takes over from expiring
    interval: 1m
    input_series:
      - {series: 'lbd_certificate_expiry_timestamp_seconds{instance="a", kind="ca", name="/ca.crt"}', values: 600x30}
      - {series: 'lbd_certificate_lifetime_seconds{instance="a", kind="ca", name="/ca.crt"}', values: 31536000x30}
    alert_rule_test:
      - {alertname: LbdCertificateExpired, eval_time: 9m, exp_alerts: []}
      - {alertname: LbdCertificateExpiring, eval_time: 12m, exp_alerts: []}
      - alertname: LbdCertificateExpired
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, kind: ca, name: /ca.crt, severity: critical}
            exp_annotations:
              summary: "The ca certificate /ca.crt on a has expired."
              description: Handshakes that need it fail, or users get 401. Renew it. lbd takes the new file or Secret without a reload.

  - name: a failed renewal fires if it lasts
    interval: 1m
    input_series:
      - {series: 'lbd_certificate_renewal_failed{instance="a", name="/proxy.crt"}', values: 1x30}
      - {series: 'lbd_certificate_renewal_failed{instance="a", name="/lbd.crt"}', values: 1x2 stale}
    alert_rule_test:
      - {alertname: LbdCertificateRenewalFailed, eval_time: 9m, exp_alerts: []}
      - alertname: LbdCertificateRenewalFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, name: /proxy.crt, severity: warning}
            exp_annotations:
              summary: "lbd on a cannot use the changed file /proxy.crt."
              description: It goes on with what the file held before, but its next start may fail. `lbd status` gives the reason.
