# Turns the chart's values.yaml into a table. A comment describes the value below it.
BEGIN {
  print "# Chart values\n\nThose with no description mean what they do in a pod or a Deployment.\n"
  print "| Value | Default | Meaning |\n|---|---|---|"
}
/^ *#   / { next }
/^ *#/ { sub(/^ *# ?/, ""); sub(/ For example:$/, ""); gsub(/</, "\\&lt;"); note = note (note ? " " : "") $0; next }
/^ *- / { print "| `" path "[]` | `" substr($0, index($0, "- ") + 2) "` | |"; next }
match($0, /^ *[A-Za-z]+:/) {
  key = substr($0, 1, RLENGTH - 1)
  value = substr($0, RLENGTH + 2)
  depth = gsub(/  /, "", key)
  keys[depth] = key
  path = keys[0]
  for (i = 1; i <= depth; i++) path = path "." keys[i]
  if (value != "" || note != "") print "| `" path "` | " (value == "" ? "" : "`" value "`") " | " note " |"
  note = ""
}
