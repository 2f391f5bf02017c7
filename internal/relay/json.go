package relay

import "strings"

// AppendString is json.Marshal for valid UTF-8, which is all that Postgres sends. No release of Go
// can change its bytes, which compaction and the comparison of rows go by.
func AppendString(b []byte, text string) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	plain := 0
	for i := range len(text) {
		c := text[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		b, plain = append(b, text[plain:i]...), i+1
		if short := strings.IndexByte("\"\\\n\r\t", c); short >= 0 {
			b = append(b, '\\', `"\nrt`[short])
		} else {
			b = append(b, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(append(b, text[plain:]...), '"')
}
