package rowcodec

import (
	"fmt"
	"strings"
)

// escapeName maps any name to a legal Avro name. Each byte that Avro forbids
// becomes _xHH, and so does the underscore of anything that looks like such an
// escape. That can be undone, so no two names collide, and a column's name does
// not depend on its neighbours.
func escapeName(name string) string {
	var escaped strings.Builder
	for i, c := range []byte(name) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || isDigit(c) && i > 0 || c == '_' && !startsWithEscape(name[i:]) {
			escaped.WriteByte(c)
		} else {
			fmt.Fprintf(&escaped, "_x%02X", c)
		}
	}
	return escaped.String()
}

func startsWithEscape(s string) bool {
	return len(s) >= 4 && s[:2] == "_x" && strings.Trim(s[2:4], "0123456789ABCDEF") == ""
}
