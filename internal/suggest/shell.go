package suggest

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

var plainWord = regexp.MustCompile(`^[\w.-]+$`)

// ShellWord quotes an argument of a command that a message suggests.
func ShellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		text = strconv.Quote(text) // or it could steer a terminal
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
