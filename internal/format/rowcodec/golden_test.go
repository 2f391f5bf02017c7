package rowcodec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/testenv/golden"
)

func indented(t *testing.T, schema Schema) string {
	var text bytes.Buffer
	if err := json.Indent(&text, []byte(schema.JSON), "", " "); err != nil {
		t.Fatal(err)
	}
	return text.String() + "\n"
}

// A .hex file has a line for each record: its value, then its key if it has one.
func TestGoldenBytes(t *testing.T) {
	for _, s := range samples() {
		t.Run(s.name, func(t *testing.T) {
			e, _ := compile(t, s.table)
			golden.Check(t, "v1/"+s.name+".value.avsc", indented(t, e.ValueSchema()))
			if e.KeySchema() != (Schema{}) {
				golden.Check(t, "v1/"+s.name+".key.avsc", indented(t, e.KeySchema()))
			}
			var lines strings.Builder
			for i, c := range s.changes {
				stamp := wire.Stamp{Epoch: 7, CommitLSN: 0x16_B374D848, CommitTime: 1_700_000_000_000_001, Seq: int64(i)}
				if c.Op != Read {
					stamp.XID, stamp.Total = 4_000_000_000, 9
					stamp.Counts = wire.AppendCounts(nil, wire.TableCount{Table: s.table.String(), Records: 9})
				}
				fmt.Fprintf(&lines, "%x%x", stamp.Append(wire.SingleObjectPrefix(e.ValueSchema().Fingerprint)), encode(t, e, c))
				row := c.After
				if row == nil {
					row = c.Before
				}
				if row != nil && e.KeySchema() != (Schema{}) {
					key, err := e.AppendKey(wire.SingleObjectPrefix(e.KeySchema().Fingerprint), row)
					if err != nil {
						t.Fatal(err)
					}
					fmt.Fprintf(&lines, " %x", key)
				}
				lines.WriteString("\n")
			}
			golden.Check(t, "v1/"+s.name+".hex", lines.String())
		})
	}
}

// This uses no encoder, so it goes on guarding the format after a new one comes.
func TestGoldenBytesStayReadable(t *testing.T) {
	for _, s := range samples() {
		t.Run(s.name, func(t *testing.T) {
			d, err := NewDecoder(golden.Read(t, "v1/"+s.name+".value.avsc"))
			if err != nil {
				t.Fatal(err)
			}
			if !reflect.DeepEqual(d.Table(), s.table) {
				t.Errorf("got table %+v, want %+v", d.Table(), s.table)
			}
			lines := strings.Split(golden.Read(t, "v1/"+s.name+".hex"), "\n")
			for i, c := range s.changes {
				var value []byte
				if _, err := fmt.Sscanf(lines[i], "%x", &value); err != nil {
					t.Fatal(err)
				}
				record, err := wire.ParseRecord(value)
				if err != nil {
					t.Fatal(err)
				}
				if !bytes.Equal(record.Prefix, wire.SingleObjectPrefix(d.Fingerprint())) {
					t.Errorf("the prefix %x does not hold the fingerprint %x", record.Prefix, d.Fingerprint())
				}
				checkDecoded(t, d, record.Body, c)
			}
		})
	}
}
