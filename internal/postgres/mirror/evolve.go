package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/postgres/pgdial"
)

// evolve alters the target, in the transaction that needs it, and describes the
// tables again.
func (t *Target) evolve(ctx context.Context, sources []*unbottle.Table, targets []*table, replacing bool) ([]*table, error) {
	altered := false
	for i, source := range sources {
		target, err := targets[i], error(nil)
		if altered { // DDL reaches a table's relatives, and may have made its schema
			if target, err = describe(ctx, t.session.Conn, source.TableName); err != nil {
				return nil, err
			}
		}
		m := t.migration(ctx, source, target)
		alterations, err := m.follow(replacing)
		if err != nil {
			return nil, err
		}
		if len(alterations) == 0 {
			continue
		}
		if err := t.alter(m, alterations); err != nil {
			return nil, err
		}
		altered = true
	}
	if !altered {
		return targets, nil
	}
	return t.describeAll(ctx, sources)
}

func (t *Target) alter(m migration, alterations []alteration) error {
	if err := t.writer.begin(m.ctx); err != nil {
		return err
	}
	t.writer.altered = true
	clear(t.bindings)
	for _, a := range alterations {
		if err := m.run(a); err != nil {
			return err
		}
		if a.restore != nil {
			t.lifted = append(t.lifted, *a.restore)
		}
	}
	return nil
}

// alteration is a statement, and another to try if the target refuses it.
type alteration struct {
	sql, otherwise string
	// restore is the foreign key that it drops for the rest of the transaction.
	restore *foreignKey
}

// follow returns all that Evolve does. It never drops a table or a column.
func (m migration) follow(replacing bool) ([]alteration, error) {
	additions, err := m.additions()
	if err != nil {
		return nil, err
	}
	if !m.target.exists() {
		return plainly(append(additions, m.claimKey()...)), nil
	}
	retypings, retyped, err := m.retypings()
	if err != nil {
		return nil, err
	}
	lifting, err := m.liftForeignKeys(retyped)
	if err != nil {
		return nil, err
	}
	dropKey, addKey := m.rekeying(replacing)
	alterations := slices.Concat(plainly(slices.Concat(additions, automatic(m.computedColumns()), dropKey, m.leftovers(replacing))), retypings, addKey)
	if replacing && len(retypings)+len(addKey) > 0 { // the old rows need not fit
		alterations = slices.Insert(alterations, 0, alteration{sql: "DELETE FROM " + m.target.only()})
	}
	return slices.Concat(plainly(automatic(m.attachments(replacing))), lifting, alterations), nil
}

func automatic(needs []need) (statements []string) {
	for _, n := range needs {
		if !n.manual {
			statements = append(statements, n.statements...)
		}
	}
	return statements
}

func plainly(statements []string) (alterations []alteration) {
	for _, sql := range statements {
		alterations = append(alterations, alteration{sql: sql})
	}
	return alterations
}

// retypings gives each column the source's type. Where the target lacks that type,
// a column that holds the values keeps its own.
func (m migration) retypings() (alterations []alteration, columns []string, err error) {
	for _, c := range m.source.Columns {
		stored := m.target.column(c.Name)
		if stored == nil || stored.isSameAs(c) || m.options.AcceptLoss.has(m.target.name, c.Name) {
			continue
		}
		chosen, err := m.chooseType(c)
		if err != nil {
			return nil, nil, err
		}
		holds, err := m.holds(stored, c)
		if err != nil {
			return nil, nil, err
		}
		if chosen.Type == stored.Type || holds && (chosen.fallback || stored.Generated) {
			continue
		}
		m.warnOfFallback(c, chosen)
		alterations = append(alterations, alteration{sql: m.retype(stored, chosen, false), otherwise: m.retype(stored, chosen, true)})
		columns = append(columns, c.Name)
	}
	return alterations, columns, nil
}

// foreignKey is one of the target's, as statements.
type foreignKey struct{ Drop, Add string }

const foreignKeysSQL = `SELECT COALESCE(json_agg(json_build_object(
	'Drop', format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
	'Add', format('ALTER TABLE %s ADD CONSTRAINT %I %s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
	  conrelid::regclass, conname, pg_get_constraintdef(k.oid), obj_description(k.oid, 'pg_constraint')))), '[]')
FROM pg_constraint k WHERE contype = 'f' AND conparentid = 0 AND EXISTS (
  SELECT FROM pg_attribute WHERE attrelid = $1::text::regclass AND attname = ANY ($2::text[])
    AND (attrelid = conrelid AND attnum = ANY (conkey) OR attrelid = confrelid AND attnum = ANY (confkey)))`

// liftForeignKeys drops those on columns that change their type. Postgres would check
// them at once, while one side is emptied or still has its old type.
func (m migration) liftForeignKeys(retyped []string) (alterations []alteration, err error) {
	if len(retyped) == 0 {
		return nil, nil
	}
	var keys []foreignKey
	if err := inCatalog(m.ctx, m.conn, &keys, foreignKeysSQL, m.target.quoted(), retyped); err != nil {
		return nil, fmt.Errorf("read the target's foreign keys of %s: %w", m.target.name, err)
	}
	for _, key := range keys {
		alterations = append(alterations, alteration{sql: key.Drop, restore: &key})
	}
	return alterations, nil
}

// restoreForeignKeys adds the lifted keys again, once the transaction's rows are written.
func (t *Target) restoreForeignKeys(ctx context.Context) error {
	for _, key := range t.lifted {
		// ALTER TABLE refuses a table with deferred checks.
		if _, err := t.session.Conn.Exec(ctx, "SET CONSTRAINTS ALL IMMEDIATE; "+key.Add); err != nil {
			return fmt.Errorf("after a change of type, a foreign key of the target no longer holds: %w%s; "+
				"mend the table that has it, or run in the target: %s;", err, detail(err), Printable(key.Drop))
		}
	}
	t.lifted = nil
	return nil
}

func (m migration) run(a alteration) error {
	exec := func() error {
		_, err := m.conn.Exec(m.ctx, a.sql)
		return err
	}
	err := errRefused
	if a.otherwise != "" {
		err = attempt(m.ctx, m.conn, exec)
		if errors.Is(err, errRefused) {
			a.sql = a.otherwise
		}
	}
	if errors.Is(err, errRefused) {
		err = exec()
	}
	if err != nil {
		remedy := "remove what is in its way, or make that change yourself"
		if pgdial.Code(err) == insufficientPrivilege {
			remedy = "make that change yourself, or let this role make it"
		}
		return fmt.Errorf("evolve the target's %s with %q: %w%s; %s", m.target.name, a.sql, err, detail(err), remedy)
	}
	shown, _, _ := strings.Cut(a.sql, "; DO '") // without claimKey
	if strings.HasPrefix(a.sql, "CREATE ") || strings.HasPrefix(a.sql, "ALTER ") || strings.HasPrefix(a.sql, "DROP ") {
		m.options.Log.Info("changed the target", "sql", shown)
	}
	return nil
}
