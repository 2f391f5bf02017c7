package cli

import (
	"bufio"
	"encoding/hex"
	"fmt"
	"unicode/utf8"

	"github.com/unbottle/unbottle"
)

func writeMessageText(w *bufio.Writer, message unbottle.Message) {
	fmt.Fprintf(w, "  message  %s %s\n", word(message.Prefix), word(string(message.Content)))
}

// writeMessagesJSON streams them too. places has the number of changes before each.
func writeMessagesJSON(w *bufio.Writer, txn *unbottle.Transaction, places []int64) error {
	if len(places) == 0 {
		return nil
	}
	separator := `,"messages":[`
	for message, err := range txn.Messages() {
		if err != nil {
			return err
		}
		field, content := "content", string(message.Content)
		if !utf8.ValidString(content) {
			field, content = "content_hex", hex.EncodeToString(message.Content)
		}
		fmt.Fprintf(w, `%s{"after_changes":%d,"prefix":%s,"%s":%s}`, separator, places[0], jsonString(message.Prefix), field, jsonString(content))
		separator, places = ",", places[1:]
	}
	fmt.Fprint(w, "]")
	return nil
}
