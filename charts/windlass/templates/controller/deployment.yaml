{{- if .Values.controller.enabled }}
{{- $names := list }}
{{- range $name, $on := .Values.controller.controllers }}
{{- if $on }}{{ $names = append $names (lower $name) }}{{ end }}
{{- end }}
{{- if not $names }}
{{- fail "every entry of controller.controllers is off; switch one on, or set controller.enabled=false" }}
{{- end }}
{{- $exempt := include "windlass.exemptNamespaces" . | fromJsonArray | join "," }}
{{- $args := list (print "--controllers=" (join "," $names)) (print "--exempt-namespaces=" $exempt) }}
{{- $args = append $args (print "--lease-name=" (include "windlass.name" (list . "controller"))) }}
{{- include "windlass.deployable" (dict "root" . "component" "controller" "args" $args) }}
{{- end }}
