package demo

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/consumer/pgsink"
	"github.com/unbottle/unbottle/internal/retry"
)

// migration locks only one of the shop's tables, so it cannot deadlock with a clerk or the auditor.
const migration = `
ALTER TABLE customers RENAME name TO full_name;
ALTER TABLE customers ADD country text NOT NULL DEFAULT 'NZ';
CREATE TABLE vouchers (code text PRIMARY KEY, customer_id int REFERENCES customers ON DELETE CASCADE);
INSERT INTO vouchers VALUES ('WELCOME', NULL);`

// migrate changes the shop halfway through its day, and shows what reaches the mirror.
func (p *pipeline) migrate(ctx context.Context) error {
	if err := retry.Sleep(ctx, p.Duration/2); err != nil {
		return err
	}
	p.say("Migrating the shop while it is open. The first copy has to be migrated by hand...")
	if err := execute(ctx, "naive database", p.naive, migration); err != nil {
		return err
	}
	if err := execute(ctx, "shop database", p.source, migration); err != nil {
		return err
	}
	select {
	case changes := <-p.arrived:
		p.say("These statements arrived for unbottle's copy, in their place among the orders:")
		for _, change := range changes {
			p.say("  %s", change.Statement)
		}
		return nil
	case <-time.After(catchUpLimit):
		return errors.New("the migration did not reach unbottle's copy, which is a bug: please report it")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// watchedSource tells of the migrations that it passes on.
type watchedSource struct {
	pgsink.Source
	arrived chan<- []unbottle.SchemaChange
}

func (s watchedSource) Follow(ctx context.Context, from unbottle.Position) iter.Seq2[*unbottle.Transaction, error] {
	return func(yield func(*unbottle.Transaction, error) bool) {
		for txn, err := range s.Source.Follow(ctx, from) {
			if err == nil && txn.XID != 0 && len(txn.SchemaChanges) > 0 { // a snapshot has no XID
				select {
				case s.arrived <- txn.SchemaChanges:
				default: // a sink that tries again reads it again
				}
			}
			if !yield(txn, err) {
				return
			}
		}
	}
}
