package examples

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/unbottle/unbottle/consumer"
	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/producer"
)

func TestAuditLogHasEachChangeOnceWithItsActor(t *testing.T) {
	t.Parallel()
	p := &pipeline{testenv.Database(t), "zk://" + testenv.ZooKeeper(t), testenv.Namespace(t)}
	p.Exec(t, script(t, "audit/schema.sql")+"INSERT INTO patients VALUES (0, 'before the log');")
	publisher, err := producer.New(producer.Config{
		Source: p.URL, Brokers: testenv.Kafka(t), Registry: p.registry, Namespace: p.namespace, Messages: []string{"actor"},
		Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		if err := publisher.Run(t.Context()); t.Context().Err() == nil {
			t.Errorf("the producer stopped: %v", err)
		}
	})
	t.Cleanup(running.Wait)
	rows, err := consumer.Open(t.Context(), consumer.Config{Registry: p.registry, Namespace: p.namespace, Start: consumer.FromNow()})
	require.NoError(t, err)
	defer rows.Close()

	target, binary := testenv.TargetDatabase(t), build(t, "audit")
	target.Exec(t, script(t, "audit/target.sql"))
	stop := p.keepWriting(t, `WITH added AS (INSERT INTO patients (id, name) VALUES ($1, 'patient ' || $1::int) RETURNING id)
		SELECT pg_logical_emit_message(true, 'actor', 'user ' || id) FROM added`)
	progress := func() string { return target.Query(t, "SELECT count(*) FROM audit_log") }
	for round := range 3 {
		before, auditor := progress(), p.start(t, binary, "-target", target.URL)
		testenv.Eventually(t, patience, "an entry", func() bool { return progress() != before })
		if round == 1 { // which has the table copied again
			p.Exec(t, "ALTER TABLE patients ADD COLUMN insured bool DEFAULT true")
		}
		auditor.kill()
	}
	p.start(t, binary, "-target", target.URL)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for txn, err := range rows.Transactions(ctx) {
		require.NoError(t, err, "while waiting for the copy")
		if len(txn.Replaces) > 0 {
			break
		}
	}
	written := stop()
	p.Exec(t, `BEGIN; SELECT pg_logical_emit_message(true, 'actor', '\x6576ff00'::bytea); UPDATE patients SET ward = 'b' WHERE id = 1; COMMIT;
		DELETE FROM patients WHERE id = 1`)
	testenv.Eventually(t, patience, "the last entry", func() bool { return target.Query(t, "SELECT 1 FROM audit_log WHERE operation = 'delete'") != "" })

	require.Equal(t, fmt.Sprintf("%d %[1]d %[1]d", written), target.Query(t, `SELECT concat_ws(' ', count(*), count(DISTINCT actor),
		count(*) FILTER (WHERE actor = 'user ' || (new_row->>'id') AND old_row IS NULL)) FROM audit_log WHERE operation = 'insert'`))
	require.Equal(t, "update ev?? - b, delete nobody b -", target.Query(t, `SELECT string_agg(concat_ws(' ', operation, coalesce(actor, 'nobody'),
		coalesce(old_row->>'ward', '-'), coalesce(new_row->>'ward', '-')), ', ' ORDER BY id) FROM audit_log WHERE operation <> 'insert'`))
	require.Regexp(t, `^changes to public.patients may be missing before [^\n]*$`, target.Query(t, "SELECT * FROM audit_gaps"), "only the first row is missing")
}
