package roundtrip

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/admin"
	"github.com/unbottle/unbottle/internal/postgres/hidden"
	"github.com/unbottle/unbottle/internal/postgres/verify"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/producer"
	"github.com/unbottle/unbottle/registry"
)

const hashKey = "a key that is long enough"

// newHidingTrip leaves the target empty. Patterns are separated by spaces.
func newHidingTrip(t *testing.T, schema, exclude, hash string) *trip {
	tr := newTrip(t, "")
	tr.source.Exec(t, schema)
	tr.cfg.ExcludeColumns, tr.cfg.HashColumns, tr.cfg.HashKey = strings.Fields(exclude), strings.Fields(hash), hashKey
	return tr
}

func hashOf(key, text string) string {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

func (tr *trip) hiding() hidden.Rules {
	rules, err := hidden.Parse(hidden.Options{Exclude: tr.cfg.ExcludeColumns, Hash: tr.cfg.HashColumns, Key: tr.cfg.HashKey})
	tr.must(err)
	return rules
}

func (tr *trip) verifyHidden() *verify.Report {
	tr.t.Helper()
	report, err := verify.Run(tr.t.Context(), verify.Options{Source: tr.source.URL, Target: tr.target.URL, Hiding: tr.hiding(), Logger: tr.cfg.Logger})
	tr.must(err)
	return report
}

func (tr *trip) awaitMarks() { tr.transactions(consumer.FromNow()) }

// everyByte returns the log, and all records of all topics, among them the registry's.
func (tr *trip) everyByte() []byte {
	ctx := tr.t.Context()
	client, err := kgo.NewClient(kgo.SeedBrokers(tr.cfg.Brokers...), kgo.ConsumeRegex(), kgo.ConsumeTopics(".*"))
	tr.must(err)
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx)
	tr.must(err)
	left := 0
	ends.Each(func(end kadm.ListedOffset) { left += int(min(end.Offset, 1)) })
	all := []byte(tr.log.String())
	for left > 0 {
		fetches := client.PollFetches(ctx)
		tr.must(fetches.Err())
		for r := range fetches.RecordsAll() {
			all = fmt.Appendf(all, "%s %s %s %s\n", r.Topic, r.Key, r.Value, r.Headers)
			if r.Offset == ends[r.Topic][r.Partition].Offset-1 {
				left--
			}
		}
	}
	return all
}

// assertHushed looks for the word that every hidden text has, also in hexadecimal and base64.
func (tr *trip) assertHushed(all []byte) {
	tr.t.Helper()
	forms := []string{"hush", hex.EncodeToString([]byte("hush")), hashKey}
	for _, three := range []string{"hushhu", "ushhus", "shhush"} {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(three)))
	}
	for _, form := range forms {
		if at := bytes.Index(all, []byte(form)); at >= 0 {
			tr.t.Fatalf("%q is in %q", form, all[max(0, at-200):min(len(all), at+100)])
		}
	}
}

// typed returns values of the types that have a binary form, as SQL and in those forms.
func typed(n int64) (sql string, binaryForms [][]byte) {
	at := time.UnixMicro(n).UTC()
	sql = fmt.Sprintf("%d, %[1]d, %[1]d, '%s', '00000000-0000-0000-0000-%012[1]x'", n, at.Format(time.RFC3339Nano))
	big := binary.BigEndian.AppendUint64(nil, uint64(n))
	return sql, [][]byte{
		binary.AppendVarint(nil, n), bytes.TrimLeft(big, "\x00"),
		binary.LittleEndian.AppendUint64(nil, math.Float64bits(float64(n))), fmt.Appendf(nil, "%012x", n),
	}
}

func TestNoByteOfAHiddenColumnLeaves(t *testing.T) {
	const secret, shown = 123456789012345, 98765432109876
	secrets, secretForms := typed(secret)
	others, shownForms := typed(shown)
	const types = "n bigint, d numeric(20), f float8, at timestamptz, u uuid"
	rows := func(i int) string {
		return strings.ReplaceAll(`
			INSERT INTO users VALUES (#, 'hushhush#', 'hushhush', repeat('hush', 3000), 'Ann'), (-#, NULL, NULL, NULL, NULL);
			INSERT INTO staff VALUES (#, 'hushhush#', 'hushhush');
			INSERT INTO logins VALUES ('hushhush#', repeat('large', 3000));
			INSERT INTO visits SELECT 'hushhush#', 'hushhush' || i % 2, 'home' FROM generate_series(1, 4) i;
			INSERT INTO parts VALUES (#, 'hushhush', 'hushhush#', 'Bob'), (100 + #, 'hushhush', 'hushhush#', 'Cy');
			INSERT INTO gone VALUES (#, `+secrets+`, 'hushhush', '{hushhush}'); INSERT INTO hashed SELECT * FROM gone WHERE id = #;`, "#", fmt.Sprint(i))
	}
	tr := newHidingTrip(t, `
		CREATE TABLE users (id int PRIMARY KEY, email text, ssn text, notes text, name text, area text GENERATED ALWAYS AS (left(ssn, 8)) STORED);
		CREATE TABLE staff (PRIMARY KEY (id)) INHERITS (users);
		CREATE TABLE logins (email varchar(20) PRIMARY KEY, photo text);
		ALTER TABLE users ALTER notes SET STORAGE EXTERNAL;
		ALTER TABLE logins ALTER photo SET STORAGE EXTERNAL;
		CREATE TABLE visits (email text, ssn text, page text);
		ALTER TABLE visits REPLICA IDENTITY FULL;
		CREATE TABLE parts (id int PRIMARY KEY, ssn text, email text, name text) PARTITION BY RANGE (id);
		CREATE TABLE parts_1 PARTITION OF parts FOR VALUES FROM (0) TO (100);
		CREATE TABLE parts_2 (name text, old int, email text, ssn text, id int NOT NULL);
		ALTER TABLE parts_2 DROP old;
		ALTER TABLE parts ATTACH PARTITION parts_2 DEFAULT;
		CREATE TABLE gone (id int PRIMARY KEY, x_`+strings.ReplaceAll(types, ", ", ", x_")+`, x_b bytea, x_a text[]);
		CREATE TABLE hashed (LIKE gone INCLUDING ALL);
		CREATE TABLE control (`+types+`, PRIMARY KEY (n));
		INSERT INTO control VALUES (`+others+`);`+rows(1),
		"users.ssn visits.ssn parts.ssn gone.x_*", "*.email users.notes hashed.x_*")
	tr.cfg.AllTables = true
	tr.produce()
	tr.source.Exec(t, rows(2)+rows(3)+`
		UPDATE users SET name = 'Di';
		UPDATE logins SET email = 'hushhush4' WHERE email = 'hushhush2';
		UPDATE visits SET page = 'cart' WHERE ssn = 'hushhush1';
		UPDATE parts SET id = 200 WHERE id = 1;
		DELETE FROM logins WHERE email = 'hushhush3'; DELETE FROM visits WHERE email = 'hushhush2' AND page = 'home'; DELETE FROM parts WHERE id = 102;
		BEGIN; CREATE TABLE later (id int PRIMARY KEY, email text); INSERT INTO later VALUES (1, 'hushhush1'); ALTER TABLE later ADD x int; UPDATE later SET x = 1; COMMIT;
		BEGIN; ALTER TABLE control ADD email text; UPDATE control SET email = 'hushhush1'; COMMIT`)
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})

	require.True(t, tr.verifyHidden().Equal, tr.verifyHidden().Text())
	tr.assertQuery(tr.target, "SELECT id, email, notes, name, photo FROM users NATURAL JOIN logins NATURAL JOIN later WHERE length(photo) = 15000",
		strings.Join([]string{"1", hashOf(hashKey, "hushhush1"), hashOf(hashKey, strings.Repeat("hush", 3000)), "Di", strings.Repeat("large", 3000)}, "|"))
	tr.assertQuery(tr.target, "SELECT count(*) FROM users WHERE email IS NULL", "3")
	require.NotContains(t, tr.log.String(), "discarded")
	tr.target.Exec(t, "UPDATE users SET email = 'wrong' WHERE id = 1")
	report := tr.verifyHidden()
	require.False(t, report.Equal)

	tr.cfg.Namespace, tr.cfg.Tables, tr.cfg.AllTables = testenv.Namespace(t), []string{"logins"}, false
	tr.cfg.MaxRowBytes, tr.cfg.ExcludeColumns, tr.cfg.HashColumns = 2000, nil, []string{"logins.email"}
	tooLarge := tr.refusal("over the limit", `"email" = "`)

	all := fmt.Append(tr.everyByte(), report.Text(), tooLarge)
	tr.assertHushed(all)
	require.NotContains(t, string(all), fmt.Sprint(secret))
	for i, form := range secretForms {
		require.True(t, bytes.Contains(all, shownForms[i]), "form %d is not one that records have", i)
		require.False(t, bytes.Contains(all, form), "form %d of the hidden number", i)
	}
}

func TestNoRenameUncoversAColumn(t *testing.T) {
	tr := newHidingTrip(t, `
		CREATE SCHEMA app;
		CREATE TABLE app.users (id int PRIMARY KEY, ssn text, name text);
		CREATE TABLE unclear (id int PRIMARY KEY, a text, ssn text, b text);
		CREATE TABLE brief (id int PRIMARY KEY);
		CREATE TABLE doomed (id int PRIMARY KEY, ssn text);
		INSERT INTO app.users VALUES (1, 'hush', 'Ann')`, "app.users.ssn", "*.ssn")
	stop := tr.produce()
	tr.source.Exec(t, "ALTER TABLE app.users RENAME ssn TO tax; INSERT INTO app.users VALUES (2, 'hush', 'Bob')")
	tr.awaitMarks()
	stop()
	tr.source.Exec(t, `
		ALTER TABLE app.users RENAME name TO label; ALTER TABLE app.users RENAME tax TO name; INSERT INTO app.users VALUES (3, 'hush', 'Cy');
		ALTER TABLE app.users RENAME name TO code; ALTER TABLE app.users RENAME label TO name;
		ALTER TABLE app.users RENAME TO people; ALTER SCHEMA app RENAME TO crm; INSERT INTO crm.people VALUES (4, 'hush', 'Di');
		ALTER TABLE unclear DROP a; ALTER TABLE unclear RENAME ssn TO a; INSERT INTO unclear VALUES (1, 'hush', 'b');
		ALTER TABLE brief ADD ssn text; INSERT INTO brief VALUES (1, 'hush'); ALTER TABLE brief RENAME ssn TO x; INSERT INTO brief VALUES (2, 'hush');
		ALTER TABLE doomed RENAME ssn TO x; INSERT INTO doomed VALUES (1, 'hush'); DROP TABLE doomed`)
	check := func() {
		t.Helper()
		stop = tr.produce()
		tr.catchUp(pgsink.MirrorOptions{Evolve: true})
		stop()
		tr.assertHushed(tr.everyByte())
		tr.assertQuery(tr.target, "SELECT * FROM crm.people ORDER BY 1", "1|Ann\n2|Bob\n3|Cy\n4|Di")
		hash := hashOf(hashKey, "hush")
		tr.assertQuery(tr.target, "SELECT a, b, x, count(*) FROM unclear, brief GROUP BY 1, 2, 3", hash+"|b|"+hash+"|2")
	}
	tr.target.Exec(t, "CREATE SCHEMA app; CREATE SCHEMA crm")
	check()
	require.Contains(t, tr.log.String(), `discarded, and a snapshot replaces it" namespace=`+tr.cfg.Namespace+" table=public.unclear")

	tr.eventually("the slot to be free", func() bool {
		return tr.source.Query(t, "SELECT 1 FROM pg_replication_slots WHERE active AND database = current_database()") == ""
	})
	tr.source.Exec(t, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database();
		ALTER TABLE crm.people RENAME code TO other`)
	tr.cfg.Reseed = true
	check()
}

func TestHidingChangesOnlyWhenAskedTo(t *testing.T) {
	tr := newHidingTrip(t, "CREATE TABLE users (id int PRIMARY KEY, ssn text, email text); INSERT INTO users VALUES (1, '078', 'ann')", "", "")
	var at unbottle.Position
	run := func(want string) {
		t.Helper()
		stop := tr.produce()
		at = tr.expect(at, "snapshot; truncate users; insert users "+want)
		tr.catchUp(pgsink.MirrorOptions{Evolve: true})
		stop()
	}
	doctor := func() string {
		cfg := admin.Config{Namespace: tr.cfg.Namespace, Registry: registry.Config{Address: tr.cfg.Registry, Logger: tr.cfg.Logger}}
		return fmt.Sprint(admin.Examine(t.Context(), admin.Exam{Config: cfg, Source: tr.source.URL, Hiding: tr.hiding()}))
	}
	refuse := func(words string) {
		t.Helper()
		_ = tr.refusal(words)
		require.Contains(t, doctor(), words)
	}
	run("1 078 ann")
	tr.cfg.ExcludeColumns = []string{"users.sn"}
	refuse(`matches no column of the chosen tables: mend it or remove it; did you mean "public.users.ssn"`)
	tr.cfg.ExcludeColumns = []string{"users.id"}
	refuse("it is in the key")
	tr.cfg.ExcludeColumns, tr.cfg.HashColumns, tr.cfg.DDL = []string{"users.ssn"}, []string{"users.email"}, true
	_ = tr.refusal("while DDL is carried")
	tr.cfg.DDL, tr.cfg.HashKey = false, "short"
	_ = tr.refusal("at least 16 bytes")

	tr.cfg.HashKey = hashKey
	run("1 " + hashOf(hashKey, "ann"))
	tr.assertQuery(tr.target, "SELECT * FROM users", "1||"+hashOf(hashKey, "ann"))
	require.NotContains(t, doctor(), "problem")
	tr.cfg.HashKey = hashKey + " too"
	refuse("hashed with another key")
	tr.cfg.Reseed = true
	run("1 " + hashOf(tr.cfg.HashKey, "ann"))
	tr.cfg.ExcludeColumns, tr.cfg.HashColumns = nil, nil
	refuse("hides public.users.ssn, and that pattern is no longer given")
	tr.cfg.RevealColumns = []string{"public.users.ssn", "Users.Email"}
	run("1 078 ann")
}

func TestBackfillsReadHashedKeysAgain(t *testing.T) {
	tr := newHidingTrip(t, `
		CREATE TABLE logins (ssn text, email text PRIMARY KEY, photo text);
		ALTER TABLE logins ALTER photo SET STORAGE EXTERNAL;
		INSERT INTO logins SELECT 'hush', 'hush' || i, CASE WHEN i % 100 = 0 THEN repeat('large', 1000) END FROM generate_series(1, 10000) i`,
		"logins.ssn", "logins.email")
	tr.cfg.CopyBytesPerSecond = 400 << 10
	p := tr.newProducer()
	tr.background("the producer", p.Run)
	tr.eventually("the first chunk", func() bool { return p.Stats().CopiedRows > 0 })
	tr.source.Exec(t, "UPDATE logins SET email = email || '.org' WHERE photo IS NOT NULL")
	tr.eventually("the stream", func() bool { return p.Stats().Phase == producer.PhaseStreaming })
	tr.catchUp(pgsink.MirrorOptions{Evolve: true})
	require.True(t, tr.verifyHidden().Equal)
	tr.assertHushed(tr.everyByte())
}

func TestPostgresErrorsQuoteNoHiddenValue(t *testing.T) {
	tr := newHidingTrip(t, "CREATE TABLE users (id int, ssn text); ALTER TABLE users REPLICA IDENTITY FULL", "users.ssn", "")
	tr.needsPostgres(15)
	tr.source.Exec(t, "CREATE PUBLICATION chosen FOR TABLE users WHERE (cardinality(parse_ident(ssn)) > 0)")
	tr.cfg.Publication = "chosen"
	tr.produce()()
	tr.source.Exec(t, "INSERT INTO users VALUES (1, 'hush hush')")
	inStream := tr.refusal("may quote a hidden value")
	tr.cfg.Namespace += "-new"
	tr.assertHushed(fmt.Append(tr.everyByte(), inStream, tr.refusal("read public.users", "may quote a hidden value")))
}
