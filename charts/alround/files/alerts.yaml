# Example alerts, as a Prometheus rule file. Adjust the durations to your rounds.
groups:
  - name: alround
    rules:
      - alert: AlroundOperatorDown
        expr: absent(alround_leader == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No alround operator holds the Lease, so no round starts, retries or ends.

      - alert: AlroundRoundStalled
        expr: max by (namespace, round, state, reason) (alround_round_state{state=~"Failed|Blocked"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Round {{ $labels.namespace }}/{{ $labels.round }} is {{ $labels.state }}: {{ $labels.reason }}."

      - alert: AlroundCampaignBlocked
        expr: >-
          max by (namespace, campaign, reason)
          (alround_campaign_state{reason=~"RoundNameTaken|RoundRefused|InvalidSpec"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Campaign {{ $labels.namespace }}/{{ $labels.campaign }} cannot create its round: {{ $labels.reason }}."

      - alert: AlroundRoundRetrying
        expr: >-
          max by (namespace, round) (alround_round_failures) >= 2
          unless on (namespace, round) alround_round_state{state=~"Succeeded|Failed|Suspended"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Round {{ $labels.namespace }}/{{ $labels.round }} has had {{ $value }} failed attempts."

      - alert: AlroundRoundNotProgressing
        expr: >-
          max by (namespace, round) (changes(alround_round_tiles_done[15m])) == 0
          and on (namespace, round) alround_round_stage{stage="precompute"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Round {{ $labels.namespace }}/{{ $labels.round }} has computed no tile for 30 minutes."

      - alert: AlroundGpuUsageHigh
        expr: sum by (namespace) (increase(alround_round_gpu_seconds_total[1d])) / 3600 > 100
        labels: {severity: info}
        annotations:
          summary: "Rounds in {{ $labels.namespace }} used over 100 GPU-hours in a day."
