{{- /* The CRDs are in a template because Helm never upgrades the files in crds/. */ -}}
{{ .Files.Get "files/crd.yaml" }}
