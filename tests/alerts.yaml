# Tests of the chart's alerts: promtool test rules tests/alerts.yaml
rule_files: [../charts/alround/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'alround_leader{pod="a"}', values: 1x20 0x20}
      - {series: 'alround_leader{pod="b"}', values: 0x41}
    alert_rule_test:
      - {eval_time: 25m, alertname: AlroundOperatorDown}
      - eval_time: 35m
        alertname: AlroundOperatorDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No alround operator holds the Lease, so no round starts, retries or ends."}

  - interval: 1m
    input_series:
      - {series: 'alround_round_state{namespace="t",round="a",state="Failed",reason="BadInput"}', values: 1x20}
      - {series: 'alround_round_state{namespace="t",round="b",state="Retrying",reason="AttemptFailed"}', values: 1x20}
      - {series: 'alround_round_state{namespace="t",round="c",state="Succeeded",reason="Published"}', values: 1x20}
      - {series: 'alround_round_failures{namespace="t",round="b"}', values: 2x20}
      - {series: 'alround_round_failures{namespace="t",round="c"}', values: 2x20}
      - {series: 'alround_campaign_state{namespace="t",campaign="d",state="Blocked",reason="RoundNameTaken"}', values: 1x20}
      - {series: 'alround_campaign_state{namespace="t",campaign="e",state="Failed",reason="BadInput"}', values: 1x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: AlroundRoundStalled
        exp_alerts:
          - exp_labels: {severity: warning, namespace: t, round: a, state: Failed, reason: BadInput}
            exp_annotations: {summary: "Round t/a is Failed: BadInput."}
      - eval_time: 15m
        alertname: AlroundRoundRetrying
        exp_alerts:
          - exp_labels: {severity: warning, namespace: t, round: b}
            exp_annotations: {summary: Round t/b has had 2 failed attempts.}
      - eval_time: 15m
        alertname: AlroundCampaignBlocked
        exp_alerts:
          - exp_labels: {severity: warning, namespace: t, campaign: d, reason: RoundNameTaken}
            exp_annotations: {summary: "Campaign t/d cannot create its round: RoundNameTaken."}

  - interval: 1m
    input_series:
      - {series: 'alround_round_tiles_done{namespace="t",round="stuck"}', values: 0+10x10 100x50}
      - {series: 'alround_round_stage{namespace="t",round="stuck",stage="precompute"}', values: 1x60}
      - {series: 'alround_round_tiles_done{namespace="t",round="moving"}', values: 0+10x60}
      - {series: 'alround_round_stage{namespace="t",round="moving",stage="precompute"}', values: 1x60}
      - {series: 'alround_round_tiles_done{namespace="t",round="training"}', values: 100x60}
      - {series: 'alround_round_stage{namespace="t",round="training",stage="detect"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 35m, alertname: AlroundRoundNotProgressing}
      - eval_time: 45m
        alertname: AlroundRoundNotProgressing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: t, round: stuck}
            exp_annotations: {summary: Round t/stuck has computed no tile for 30 minutes.}

  # Eight GPUs, in two attempts of seven hours.
  - interval: 5m
    input_series:
      - {series: 'alround_round_gpu_seconds_total{namespace="t",round="a"}', values: 0+2400x84 0+2400x84}
    alert_rule_test:
      - {eval_time: 10h, alertname: AlroundGpuUsageHigh}
      - eval_time: 14h
        alertname: AlroundGpuUsageHigh
        exp_alerts:
          - exp_labels: {severity: info, namespace: t}
            exp_annotations: {summary: Rounds in t used over 100 GPU-hours in a day.}
