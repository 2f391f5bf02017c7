package pgcatalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// Step changes how one table is published.
type Step struct {
	Table      unbottle.TableName
	Statements []string

	publication  string
	listed       []uint32 // the relations that it adds to the list
	allowKeyless bool
}

// unlisted returns the relations that a list must gain to have the whole table.
//
// A listed table's future partitions are published from their birth, which is
// safe only if they inherit a primary key. Otherwise each is listed by itself.
func (t *Table) unlisted(p *Publication, allowKeyless bool) (relations []*Relation) {
	switch {
	case p.tables[t.OID].entry != 0:
		return nil
	case !t.Root.Partitioned || t.Root.HasPrimaryKey || allowKeyless:
		// Listing the root as well would only cost a snapshot.
		if len(t.Leaves) == 0 || slices.ContainsFunc(t.Leaves, func(l *Leaf) bool { return p.tables[l.OID].entry == 0 }) {
			return []*Relation{t.Root}
		}
	}
	for _, l := range t.Leaves {
		if p.tables[l.OID].entry == 0 {
			relations = append(relations, l.Relation)
		}
	}
	return relations
}

func (s *Step) list(relations []*Relation) {
	for _, r := range relations {
		s.Statements = append(s.Statements, "ALTER PUBLICATION "+pgdial.Quote(s.publication)+" ADD TABLE ONLY "+quote(r.Name))
		s.listed = append(s.listed, r.OID)
	}
}

// unlistSteps take what the selection no longer matches off a list.
func (c *Catalog) unlistSteps(p *Publication, s Selection) (steps []Step) {
	for _, oid := range slices.Sorted(maps.Keys(p.tables)) {
		if r := c.relations[oid]; r != nil && !s.Matches(c.root(r).Name) && r.Name != Events {
			steps = append(steps, Step{Table: r.Name, Statements: []string{"ALTER PUBLICATION " + pgdial.Quote(p.Name) + " DROP TABLE ONLY " + quote(r.Name)}})
		}
	}
	return steps
}

// A relation is safe to publish if its rows, or its future partitions' rows, have
// a replica identity.
const safelyListedQuery = `
SELECT count(*) FROM pg_class c JOIN pg_publication_rel r ON r.prrelid = c.oid JOIN pg_publication p ON p.oid = r.prpubid
WHERE c.oid = ANY ($1) AND p.pubname = $2 AND ($3 OR c.relkind = 'r' AND c.relreplident = 'f' OR EXISTS (
  SELECT FROM pg_index k WHERE k.indrelid = c.oid AND k.indimmediate AND k.indisvalid
  AND CASE WHEN c.relkind = 'p' OR c.relreplident = 'd' THEN k.indisprimary ELSE k.indisreplident END))`

// Apply runs the step in a transaction. It fails with SQLSTATE 55P03 if it has to
// wait longer for a lock, and with 40001 if a migration has come since the plan.
func (s Step) Apply(ctx context.Context, conn *pgx.Conn, lockTimeout time.Duration) error {
	// The locks must not be held while standbys are waited for. And this is no DDL for mirrors.
	begin := fmt.Sprintf("BEGIN; SET LOCAL lock_timeout = %d; SET LOCAL synchronous_commit = local; SET LOCAL unbottle.capturing = 'on'", lockTimeout.Milliseconds())
	err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, strings.Join(s.Statements, "; ")); err != nil || len(s.listed) == 0 {
			return err
		}
		// Only now is the table locked, and the name may have come to mean another.
		var safe int
		if err := tx.QueryRow(ctx, safelyListedQuery, s.listed, s.publication, s.allowKeyless).Scan(&safe); err != nil || safe == len(s.listed) {
			return err
		}
		return errOutrun
	})
	if code := pgdial.Code(err); code == "42P01" || code == "3F000" { // its name is gone
		err = errOutrun
	}
	if err != nil {
		return fmt.Errorf("%.300s: %w", strings.Join(s.Statements, "; "), err)
	}
	return nil
}

var errOutrun = &pgconn.PgError{Severity: "ERROR", Code: "40001", Message: "a migration changed the table in the meantime"}
