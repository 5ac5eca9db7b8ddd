# promtool test rules windows.test.yml
# Each window of the burn alerts matters. Rules run once an hour here, so that days pass quickly.

rule_files:
  - rules.yml
evaluation_interval: 1h

tests:
  - name: a fifth miss after five good hours, which the one-hour window sees first
    interval: 1m
    input_series:
      - series: gputide_slo_target_ratio{site="shop"}
        values: 0.99
      - series: gputide_slo_requests_total{site="shop",outcome="good"}
        values: 0+1000x300 300800+800x119
      - series: gputide_slo_requests_total{site="shop",outcome="missed"}
        values: 0x300 200+200x119
    alert_rule_test:
      - alertname: GputideFastBurn
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: page, site: shop}
            exp_annotations:
              summary: The error budget is burning fast
              description: >-
                20% of recommendations on shop are late, failed or degraded.
              runbook_url: docs/runbooks.md#gputidefastburn

  - name: two bursts that are over, and then half a percent
    interval: 1m
    input_series:
      - series: gputide_slo_target_ratio{site="shop"}
        values: 0.99
      - series: gputide_slo_requests_total{site="shop",outcome="good"}
        values: 0+1000x480
      - series: gputide_slo_requests_total{site="shop",outcome="missed"}
        values: 0+1000x20 20005+5x39 21200+1000x19 40205+5x399
    alert_rule_test:
      - {alertname: GputideFastBurn, eval_time: 2h}
      - {alertname: GputideSlowBurn, eval_time: 8h}

  - name: 4% miss a day after a good rush, which only the one-day window sees
    interval: 1m
    input_series:
      - series: gputide_slo_target_ratio{site="shop"}
        values: 0.99x1560
      - series: gputide_slo_requests_total{site="shop",outcome="good"}
        values: 0+1000000x10 10000096+96x1549
      - series: gputide_slo_requests_total{site="shop",outcome="missed"}
        values: 0x10 4+4x1549
    alert_rule_test:
      - alertname: GputideSlowBurn
        eval_time: 26h
        exp_alerts:
          - exp_labels: {severity: ticket, site: shop}
            exp_annotations:
              summary: The error budget will not last
              description: >-
                4% of recommendations on shop have been late, failed or degraded for hours.
              runbook_url: docs/runbooks.md#gputideslowburn
