package chaos

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle"
)

// change is a row's change as both the history and the consumer give it.
type change struct {
	table, op string
	oldKey    string // of an update or delete; the whole row if there is no key
	row       string // the new values with commas between, less any NULLs and unchanged large values at the end
}

func keyOf(row string) string {
	key, _, _ := strings.Cut(row, ",")
	return key
}

func joinRow(values []string) string { return strings.TrimRight(strings.Join(values, ","), ",") }

// opPromote stands in the history for the workload's promotion.
const opPromote = "promote"

// commit is a transaction of the source's history.
type commit struct {
	xid     uint32
	end     unbottle.LSN
	changes []change
}

// recordHistory makes a slot that shares no code with the product, not even the plugin.
func (w *world) recordHistory() {
	w.source.Query(w.t, "SELECT pg_create_logical_replication_slot('history_' || current_database(), 'test_decoding')")
}

// history reads that slot from its start, which a crash cannot move.
func (w *world) history() []commit {
	w.t.Helper()
	history := append([]commit(nil), w.earlier...)
	var changes []change
	for line := range strings.Lines(w.source.Query(w.t,
		"SELECT lsn, xid, data FROM pg_logical_slot_peek_changes('history_' || current_database(), NULL, NULL)")) {
		fields := strings.SplitN(line, "|", 3)
		switch words := strings.Fields(fields[2]); {
		case words[0] == "table":
			if followed(words[1]) {
				changes = append(changes, parseDecoded(words))
			}
		case strings.Contains(fields[2], "prefix: promotion"):
			changes = append(changes, change{table: "accounts", op: opPromote})
		case words[0] == "COMMIT" && len(changes) > 0:
			end, err := unbottle.ParseLSN(fields[0])
			require.NoError(w.t, err)
			xid, err := strconv.ParseUint(fields[1], 10, 32)
			require.NoError(w.t, err)
			history, changes = append(history, commit{uint32(xid), end, changes}), nil
		}
	}
	return history
}

// parseDecoded reads: table public.a: UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:2 b[text]:'x'
func parseDecoded(words []string) change {
	const unchanged = "unchanged-toast-datum"
	c := change{table: strings.TrimSuffix(strings.TrimPrefix(words[1], "public."), ":"), op: strings.ToLower(strings.TrimSuffix(words[2], ":"))}
	var old, values []string
	for _, word := range words[3:] {
		if word == "new-tuple:" {
			c.oldKey, old, values = joinRow(values), values, nil
		} else if _, value, ok := strings.Cut(word, "]:"); value == unchanged && len(values) < len(old) {
			values = append(values, old[len(values)])
		} else if value == unchanged || value == "null" {
			values = append(values, "")
		} else if ok {
			values = append(values, strings.Trim(value, "'"))
		}
	}
	switch c.row = joinRow(values); {
	case c.op == "delete":
		c.oldKey, c.row = c.row, ""
	case c.op == "update" && c.oldKey == "":
		c.oldKey = values[0]
	}
	return c
}

// delivered is a line of `unbottle tail --json`.
type delivered struct {
	xid      uint32
	lsn      unbottle.LSN
	position string
	replaces []string
	changes  []change
}

// transcript is the whole lines that a consumer and its successors have printed.
type transcript struct {
	t        *testing.T
	ddl      bool
	file     string
	offset   int64
	partial  []byte // a line that has not ended
	lines    []delivered
	lastBeat int
}

func (s *transcript) follow(file string) { s.file, s.offset, s.partial = file, 0, nil }

func (s *transcript) beat() int {
	s.read()
	return s.lastBeat
}

func (s *transcript) read() []delivered {
	if s.file == "" {
		return nil
	}
	file, err := os.Open(s.file)
	require.NoError(s.t, err)
	defer file.Close()
	text, err := io.ReadAll(io.NewSectionReader(file, s.offset, 1<<40))
	require.NoError(s.t, err)
	s.offset += int64(len(text))
	for piece := range bytes.Lines(text) {
		if s.partial = append(s.partial, piece...); piece[len(piece)-1] == '\n' {
			if d, sidelined := s.parse(s.partial); !sidelined {
				s.lines = append(s.lines, d)
			}
			s.partial = nil
		}
	}
	return s.lines
}

// parse also reports whether the line is a commit with no change to a table that the history follows.
func (s *transcript) parse(line []byte) (delivered, bool) {
	var printed struct {
		XID      uint32
		LSN      unbottle.LSN
		Position string
		Replaces []string
		Changes  []struct {
			Table, Op     string
			Before, After printedRow
		}
	}
	require.NoError(s.t, json.Unmarshal(line, &printed))
	d := delivered{xid: printed.XID, lsn: printed.LSN, position: printed.Position}
	for _, name := range printed.Replaces {
		if followed(name) {
			d.replaces = append(d.replaces, strings.TrimPrefix(name, "public."))
		}
	}
	for _, p := range printed.Changes {
		if strings.HasPrefix(p.Table, sidelined+".") {
			continue
		}
		c := change{strings.TrimPrefix(p.Table, "public."), p.Op, string(p.Before), string(p.After)}
		if c.op == "update" && c.oldKey == "" {
			c.oldKey = keyOf(c.row)
		}
		if c.table == "pulse" && c.row != "" {
			_, err := fmt.Sscanf(c.row, "1,%d", &s.lastBeat)
			require.NoError(s.t, err)
		}
		d.changes = append(d.changes, c)
	}
	return d, s.ddl && d.xid != 0 && len(d.changes) == 0
}

// printedRow keeps the columns' order, which a map would not.
type printedRow string

func (r *printedRow) UnmarshalJSON(object []byte) error {
	var values []string
	for member := range strings.SplitSeq(strings.Trim(string(object), "{}"), ",") {
		_, value, _ := strings.Cut(member, ":")
		values = append(values, strings.Trim(strings.TrimPrefix(value, "null"), `"`))
	}
	*r = printedRow(joinRow(values))
	return nil
}
