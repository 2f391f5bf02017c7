package examples

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/unbottle/unbottle/internal/testenv"
)

const notes = "CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (0, 'old');"

// changes maps idempotency keys to the changes that print showed.
func changes(lines []string) map[string]string {
	found := map[string]string{}
	for _, line := range lines {
		if key, change, _ := strings.Cut(line, " "); key != "commit" {
			found[key] = change
		}
	}
	return found
}

func TestPrint(t *testing.T) {
	p := publish(t, notes)
	printer := p.start(t, build(t, "print"))
	p.Exec(t, `BEGIN; INSERT INTO notes VALUES (1, 'new'); UPDATE notes SET id = 2 WHERE id = 0; DELETE FROM notes WHERE id = 1; COMMIT;
		BEGIN; INSERT INTO notes VALUES (3, 'never'); ROLLBACK;
		CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (4);`)
	var got []string
	for _, line := range printer.await(t, "public.later \"id\"=\"4\"\ncommit") {
		if key, change, _ := strings.Cut(line, " "); key == "commit" {
			got = append(got, key)
		} else {
			got = append(got, change)
		}
	}
	want := []string{
		`truncate public.notes`, `insert public.notes "id"="0" "body"="old"`, "commit",
		`insert public.notes "id"="1" "body"="new"`, `update public.notes "id"="2" "body"="old"`, `delete public.notes "id"="1"`, "commit",
	}
	if !slices.Equal(got[:len(want)], want) || slices.ContainsFunc(got, func(s string) bool { return strings.Contains(s, "never") }) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestThreeShardsAddUpToTheWholeStream(t *testing.T) {
	p, binary := publish(t, notes+"INSERT INTO notes SELECT -g FROM generate_series(1, 100) g"), build(t, "print")
	whole := p.start(t, binary)
	var shards []*process
	for index := range 3 {
		shards = append(shards, p.start(t, binary, "-shard", fmt.Sprint(index), "-shards", "3"))
	}
	for round := range 10 {
		p.Exec(t, fmt.Sprintf(`BEGIN; INSERT INTO notes SELECT %d * 100 + g, 'new' FROM generate_series(1, 50) g;
			UPDATE notes SET body = 'changed' WHERE id %% 7 = %[1]d; DELETE FROM notes WHERE id %% 11 = %[1]d; COMMIT;`, round))
	}
	p.Exec(t, "TRUNCATE notes")
	// Every shard gets both the snapshot's truncation and the last.
	finished := func(printer *process) (lines []string) {
		testenv.Eventually(t, patience, "the last truncation", func() bool {
			lines = printer.lines()
			return strings.Count(strings.Join(lines, "\n"), " truncate ") == 2
		})
		return lines
	}
	want, union, printed := changes(finished(whole)), map[string]string{}, 0
	for index, shard := range shards {
		got := changes(finished(shard))
		if printed += len(got); len(got) < 50 {
			t.Errorf("shard %d has only %d changes", index, len(got))
		}
		maps.Copy(union, got)
	}
	if repeatedTruncations := 2 * 2; !maps.Equal(union, want) || printed != len(want)+repeatedTruncations {
		t.Errorf("the shards printed %d changes, %d of them distinct; the whole stream has %d", printed, len(union), len(want))
	}
}

func TestStandbyOfAGroupTakesOverWithNothingSkipped(t *testing.T) {
	p, binary := publish(t, notes), build(t, "print")
	first := p.start(t, binary, "-group", p.namespace)
	first.await(t, `"old"`)
	second := p.start(t, binary, "-group", p.namespace)
	stop := p.keepWriting(t, "INSERT INTO notes VALUES ($1)")
	first.await(t, `"id"="300"`)
	if lines := second.lines(); len(lines) > 0 {
		t.Errorf("the standby printed %q", lines[0])
	}
	first.kill()
	written := stop()
	p.Exec(t, "INSERT INTO notes VALUES (-1, 'last')")

	taken := second.await(t, `"last"`)
	if strings.Contains(taken[0], "truncate") {
		t.Error("the standby started again from the snapshot")
	}
	// A repeat has the key that it had before, so it counts once.
	seen := slices.Collect(maps.Values(changes(append(first.lines(), taken...))))
	for id := 1; id <= written; id++ {
		if !slices.Contains(seen, fmt.Sprintf(`insert public.notes "id"="%d"`, id)) {
			t.Fatalf("row %d of %d was skipped", id, written)
		}
	}
	if truncateOldAndLast := 3; len(seen) != written+truncateOldAndLast {
		t.Errorf("%d rows were written, and %d changes seen", written, len(seen))
	}
}
