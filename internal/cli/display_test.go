package cli

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFlagValues(t *testing.T) {
	var tables list
	require.NoError(t, tables.Set(` orders , "a,b".c,, `))
	require.NoError(t, tables.Set("x\r\ny,"))
	equal(t, "a list", strings.Join(tables, "|"), `orders|"a,b".c|x|y`)
	for text, want := range map[string]byteSize{"100": 100, "512kB": 512 << 10, " 1.5 MiB": 3 << 19, "1g": 1 << 30, "0": 0, "-1": 0, "9999GB": 0, "1x": 0} {
		var size byteSize
		equal(t, "refusing "+text, size.Set(text) != nil, want == 0)
		equal(t, text, size, want)
	}
	for text, want := range map[string]byteRate{"20MB/s": 20 << 20, "20MB": 20 << 20, " 1 kb/S": 1 << 10, "0": 0, "20MB/min": -1, "20Mbps": -1, "/s": -1} {
		rate := byteRate(-1)
		equal(t, "refusing "+text, rate.Set(text) != nil, want < 0)
		equal(t, text, rate, want)
	}
	for text, want := range map[string]time.Duration{"90m": 90 * time.Minute, "1.5d": 36 * time.Hour, "-1h": 0, "7": 0, "999999d": 0} {
		var d duration
		equal(t, "refusing "+text, d.Set(text) != nil, want == 0)
		equal(t, text, time.Duration(d), want)
	}
}

func TestTablesShowNamesAsText(t *testing.T) {
	var out strings.Builder
	require.NoError(t, printTable(&out, [][]string{{"a\x1b[2J\n", formatCount(-1234567)}, {"b\t", formatBytes(1536)}}))
	equal(t, "the table", out.String(), "a\\x1b[2J\\n  -1,234,567\nb\\t         1.5 kB\n")
}

func TestProgressBars(t *testing.T) {
	var m pace
	now := time.Now()
	m.measure(progress{what: "copying", done: 1000, total: 10_000}, now)
	p := progress{what: "copying", done: 5000, total: 10_000}
	equal(t, "a bar", p.bar(m.measure(p, now.Add(2*time.Second))), "copying [========        ] 50%, 5,000 rows, 2,000 rows/s, 2.5s left")
	equal(t, "past a guessed total", progress{what: "copying", done: 20, total: 10}.bar(0), "copying 20 rows")
	equal(t, "no work", progress{}.bar(0), "")

	var backlog catchUp
	equal(t, "a small lag", backlog.progress(100, 1<<20), progress{})
	backlog.progress(1<<20, 40<<20)
	equal(t, "a large lag", backlog.progress(11<<20, 30<<20).figures(1<<20), "25%, 10 MB, 1 MB/s, 30s left")
	equal(t, "caught up", backlog.progress(41<<20, 100), progress{})
}

func TestTerminalKeepsTheBarBelowTheLog(t *testing.T) {
	var out strings.Builder
	s := &screen{out: &out, size: func() (int, int) { return 8, 24 }}
	s.show("copying a lot")
	record := slog.NewRecord(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), slog.LevelWarn, "slow", 0)
	record.Add("table", "a\x1bb")
	require.NoError(t, newTerminalHandler(s, slog.LevelInfo).WithAttrs([]slog.Attr{slog.Int("n", 1)}).Handle(t.Context(), record))
	s.show("")
	equal(t, "the screen", strings.ReplaceAll(out.String(), eraseLine, "|"), "|copying|03:04:05 WARN  slow  n=1 table=\"a\\x1bb\"\ncopying|")
	equal(t, "a page that is too tall", overwrite("1\n2\n3\n4\n5\n", 80, 4), "\x1b[H1\x1b[K\n2\x1b[K\n(3 more lines)\x1b[K\n\x1b[J")
}
