echo "${USER:-root}"
