package rowcodec

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"
)

func workloads() []sample {
	accounts := tableOf("pgbench_accounts", keyed(col("aid", "integer", pgtype.Int4OID)), col("bid", "integer", pgtype.Int4OID),
		col("abalance", "integer", pgtype.Int4OID), col("filler", "character(84)", pgtype.BPCharOID))
	history := tableOf("pgbench_history", col("aid", "integer", pgtype.Int4OID), col("delta", "integer", pgtype.Int4OID),
		col("mtime", "timestamp without time zone", pgtype.TimestampOID))
	everyType := samples()[1]
	return []sample{
		{"accounts", accounts, []Change{{Op: Update, After: cells("738291", "8", "-4127", strings.Repeat(" ", 84))}}},
		{"history", history, []Change{{Op: Create, After: cells("738291", "-4127", "2024-05-17 09:41:07.283914")}}},
		{"2KB", orders(), []Change{{Op: Create, After: cells("738291", "1299.95", strings.Repeat("text", 512))}}},
		{"every_type", everyType.table, everyType.changes[:1]},
		{"exact", everyType.table, everyType.changes[1:]},
	}
}

func TestEncodingDoesNotAllocate(t *testing.T) {
	buf := make([]byte, 0, 4096)
	for _, w := range workloads() {
		e, _ := compile(t, w.table)
		allocations := testing.AllocsPerRun(10, func() {
			key, _ := e.AppendKey(buf, w.changes[0].After)
			if _, err := e.AppendBody(key, &w.changes[0]); err != nil {
				t.Fatal(err)
			}
		})
		if allocations > 0 {
			t.Errorf("%s: %v allocations", w.name, allocations)
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	for _, w := range workloads() {
		b.Run(w.name, func(b *testing.B) {
			e, _ := compile(b, w.table)
			body := encode(b, e, w.changes[0])
			b.ReportAllocs()
			for b.Loop() {
				body, _ = e.AppendBody(body[:0], &w.changes[0])
			}
		})
	}
}

func BenchmarkDecode(b *testing.B) {
	for _, w := range workloads() {
		b.Run(w.name, func(b *testing.B) {
			e, d := compile(b, w.table)
			body := encode(b, e, w.changes[0])
			b.ReportAllocs()
			for b.Loop() {
				if _, err := d.Decode(body); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
