{{ include "installed" . }}
---
{{ include "cloud-controller" . }}
