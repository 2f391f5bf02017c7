package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/unbottle/unbottle"
)

// A bufio.Writer keeps its first error for Flush, so the writes here go unchecked.

func writeText(w *bufio.Writer, txn *unbottle.Transaction) error {
	what := fmt.Sprint("transaction ", txn.XID)
	if txn.XID == 0 {
		what = "snapshot"
	}
	fmt.Fprintf(w, "%s at %s, %s\n", what, txn.LSN, txn.Time.UTC().Format(time.RFC3339Nano))
	if txn.XID == 0 && len(txn.SchemaChanges) > 0 {
		writeSchemaSummary(w, txn.SchemaChanges)
	}
	for event, err := range txn.Events() {
		if err != nil {
			return err
		}
		switch event := event.(type) {
		case unbottle.Change:
			writeChangeText(w, event)
		case unbottle.Message:
			writeMessageText(w, event)
		case unbottle.SchemaChange:
			if txn.XID != 0 {
				writeSchemaText(w, event)
			}
		}
	}
	for _, name := range txn.Removes {
		fmt.Fprintf(w, "  removed  %s\n", name)
	}
	for _, name := range txn.Stale {
		fmt.Fprintf(w, "  stale    %s\n", name)
	}
	for _, name := range txn.Joining {
		fmt.Fprintf(w, "  joining  %s\n", name)
	}
	fmt.Fprintf(w, "  position %s\n", txn.Position)
	return nil
}

func writeChangeText(w *bufio.Writer, change unbottle.Change) {
	fmt.Fprintf(w, "  %-8s %s", change.Op, change.Table)
	writeRowText(w, change.Table, change.Before)
	if change.Op == unbottle.Update {
		fmt.Fprint(w, " ->")
	}
	writeRowText(w, change.Table, change.After)
	fmt.Fprintln(w)
}

func writeRowText(w *bufio.Writer, table *unbottle.Table, row unbottle.Row) {
	for i, value := range row.Values() {
		switch name := word(table.Columns[i].Name); value.Kind {
		case unbottle.Null:
			fmt.Fprintf(w, " %s=NULL", name)
		case unbottle.Present:
			fmt.Fprintf(w, " %s=%s", name, word(value.Text))
		}
	}
}

// word quotes a text unless it cannot be misread.
func word(text string) string {
	for _, c := range []byte(text) {
		if c <= ' ' || c > '~' || c == '"' || c == '=' || c == '\\' {
			return strconv.Quote(text)
		}
	}
	if text == "" || text == "NULL" {
		return strconv.Quote(text)
	}
	return text
}

// writeJSON streams the changes, since a transaction can outgrow memory. If they
// end in an error the line stays unfinished, so that no parser takes it for whole.
func writeJSON(w *bufio.Writer, txn *unbottle.Transaction) error {
	head := struct {
		XID      uint32            `json:"xid"`
		LSN      unbottle.LSN      `json:"lsn"`
		Time     time.Time         `json:"time"`
		Position unbottle.Position `json:"position"`
		Snapshot bool              `json:"snapshot"`
		Replaces []string          `json:"replaces,omitempty"`
		Removes  []string          `json:"removes,omitempty"`
		Stale    []string          `json:"stale,omitempty"`
		Joining  []string          `json:"joining,omitempty"`
	}{txn.XID, txn.LSN, txn.Time.UTC(), txn.Position, txn.XID == 0, texts(txn.Replaces), texts(txn.Removes), texts(txn.Stale), texts(txn.Joining)}
	object, err := json.Marshal(head)
	if err != nil {
		return err
	}
	fmt.Fprintf(w, `%s,"changes":[`, object[:len(object)-1])
	var schemaChanges []schemaChangeJSON
	var messagePlaces []int64
	separator, written := "", int64(0)
	for event, err := range txn.Events() {
		if err != nil {
			return err
		}
		switch event := event.(type) {
		case unbottle.Change:
			fmt.Fprintf(w, `%s{"table":%s,"op":"%s"`, separator, jsonString(event.Table.String()), event.Op)
			writeRowJSON(w, "before", event.Table, event.Before)
			writeRowJSON(w, "after", event.Table, event.After)
			fmt.Fprint(w, "}")
			separator, written = ",", written+1
		case unbottle.Message:
			messagePlaces = append(messagePlaces, written)
		case unbottle.SchemaChange:
			schemaChanges = append(schemaChanges, schemaChangeJSON{written, event.Command, event.Statement, event.Role, event.Effects})
		}
	}
	fmt.Fprint(w, "]")
	if err := writeMessagesJSON(w, txn, messagePlaces); err != nil {
		return err
	}
	if len(schemaChanges) > 0 {
		list, err := json.Marshal(schemaChanges)
		if err != nil {
			return err
		}
		fmt.Fprintf(w, `,"schema_changes":%s`, list)
	}
	fmt.Fprintln(w, "}")
	return nil
}

func writeRowJSON(w *bufio.Writer, field string, table *unbottle.Table, row unbottle.Row) {
	if row.IsZero() {
		return
	}
	fmt.Fprintf(w, `,"%s":{`, field)
	separator := ""
	for i, value := range row.Values() {
		text := []byte("null")
		switch value.Kind {
		case unbottle.Absent:
			continue
		case unbottle.Present:
			text = jsonString(value.Text)
		}
		fmt.Fprintf(w, "%s%s:%s", separator, jsonString(table.Columns[i].Name), text)
		separator = ","
	}
	fmt.Fprint(w, "}")
}

func jsonString(text string) []byte {
	quoted, _ := json.Marshal(text) // cannot fail for a string
	return quoted
}

func texts[T fmt.Stringer](items []T) (list []string) {
	for _, item := range items {
		list = append(list, item.String())
	}
	return list
}
