package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

type database struct {
	*pgx.Conn
	name, url string
}

func (s server) create(ctx context.Context, name string) (*database, error) {
	url, err := s.CreateDatabase(ctx, name)
	if err != nil {
		return nil, err
	}
	conn, err := pgx.Connect(ctx, url)
	return &database{conn, name, url}, err
}

// drop removes a database with its subscriptions and slots.
func (s server) drop(ctx context.Context, db *database) error {
	err := db.exec(ctx, `DO $$ DECLARE s name; BEGIN
		FOR s IN SELECT subname FROM pg_subscription, pg_database d WHERE subdbid = d.oid AND datname = current_database() LOOP
			EXECUTE format('ALTER SUBSCRIPTION %1$I DISABLE; ALTER SUBSCRIPTION %1$I SET (slot_name = NONE); DROP SUBSCRIPTION %1$I', s);
		END LOOP; END $$`)
	if err == nil {
		err = await(ctx, db.is("NOT EXISTS (SELECT FROM pg_replication_slots WHERE active AND database = current_database())"))
	}
	db.Close(ctx)
	if err == nil {
		_, err = s.admin.Exec(ctx, "DROP DATABASE "+db.name+" WITH (FORCE)")
	}
	return err
}

// exec runs each statement on its own, so that a DO block may commit.
func (db *database) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := db.Exec(ctx, statement); err != nil {
			return fmt.Errorf("%.60s: %w", statement, err)
		}
	}
	return nil
}

// is turns a boolean SQL expression into a condition.
func (db *database) is(expression string, args ...any) condition {
	return func(ctx context.Context) (holds bool, err error) {
		err = db.QueryRow(ctx, "SELECT "+expression, args...).Scan(&holds)
		return holds, err
	}
}

func (db *database) tables(ctx context.Context) ([]string, error) {
	rows, _ := db.Query(ctx, "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1")
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// keys is an expression that names the valid indexes and constraints. It locks no table.
const keys = `ARRAY(
	SELECT relname FROM pg_index, pg_class c WHERE c.oid = indexrelid AND indisvalid AND relnamespace = 'public'::regnamespace
	UNION ALL SELECT conname FROM pg_constraint WHERE convalidated AND connamespace = 'public'::regnamespace ORDER BY 1)::text`

// digest has a line for each table, with its count of rows and the sum of their hashes.
func (db *database) digest(ctx context.Context) ([]string, error) {
	tables, err := db.tables(ctx)
	if err != nil {
		return nil, err
	}
	lines := make([]string, len(tables))
	for i, table := range tables {
		query := strings.ReplaceAll("SELECT concat_ws(' ', '@', count(*), sum(hash_record_extended(t, 0))) FROM @ t", "@", table)
		if err := db.QueryRow(ctx, query, pgx.QueryExecModeSimpleProtocol).Scan(&lines[i]); err != nil {
			return nil, err
		}
	}
	return lines, nil
}
