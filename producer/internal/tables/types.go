package tables

// Following the enums and composites that a table's columns use. Renaming a label,
// or adding or dropping an attribute, changes the text of stored values.
//
// Adding a label does not. But one that is first seen under some name may have had
// another while rows were written, so the values of that time are checked.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/format/wire"
	"github.com/unbottle/unbottle/internal/postgres/pgcatalog"
	"github.com/unbottle/unbottle/internal/postgres/pgtext"
)

func (t *Tables) describeTypes(table *pgcatalog.Table, was wire.Storage, settledAt unbottle.LSN) (types map[uint32]wire.StoredType) {
	if fromFirstRelease(was) {
		settledAt = 0
	}
	for _, c := range table.Columns {
		for _, used := range t.seen.Catalog.AlterableTypes(c.Type.OID) {
			stored := was.Types[used.OID]
			if len(used.Members) != stored.Members && settledAt != 0 {
				if t.sent >= stored.SettledAt {
					stored.Settled = stored.Members
				}
				stored.SettledAt = settledAt
			}
			stored.Members = len(used.Members)
			stored.Digest = digestMembers(used.Members)
			if types == nil {
				types = map[uint32]wire.StoredType{}
			}
			types[used.OID] = stored
		}
	}
	return types
}

func digestMembers(members []pgcatalog.Member) string {
	var versions strings.Builder
	for _, member := range members {
		versions.WriteString(member.Version + ",")
	}
	return digest(versions.String())
}

// changedType proves that each type is as it was, but for new labels.
func changedType(catalog *pgcatalog.Catalog, table *pgcatalog.Table, was wire.Storage) string {
	for _, c := range table.Columns {
		for _, used := range catalog.AlterableTypes(c.Type.OID) {
			before, known := was.Types[used.OID]
			members := used.Members
			if used.Kind == pgcatalog.Enum {
				members = members[:min(before.Members, len(members))]
			}
			if known && digestMembers(members) != before.Digest {
				return fmt.Sprintf("a type within column %q was altered", c.Name)
			}
		}
	}
	return ""
}

// lostType reports whether a type has gone with its column, and cannot be proved to
// have stayed as it was until then.
func (t *Tables) lostType(was, now wire.Storage) bool {
	for oid, before := range was.Types {
		if _, used := now.Types[oid]; used {
			continue
		}
		found := t.seen.Catalog.AlterableTypes(oid)
		if len(found) == 0 || digestMembers(found[0].Members) != before.Digest || t.sent < before.SettledAt {
			return true
		}
	}
	return false
}

// valueCheck proves that a column's values are printed as they would be now.
type valueCheck struct {
	column int
	until  unbottle.LSN
	// labels are those that can only have been what they are now. If it is nil,
	// nothing but NULL passes.
	labels map[string]bool
	array  bool
}

func valueChecks(catalog *pgcatalog.Catalog, columns []pgcatalog.Column, commit unbottle.LSN, stored wire.Storage) (checks []valueCheck) {
	for i, c := range columns {
		for _, used := range catalog.AlterableTypes(c.Type.OID) {
			state := stored.Types[used.OID]
			if commit >= state.SettledAt {
				continue
			}
			labels, doubtful := map[string]bool{}, []string{}
			for place, member := range used.Members {
				if place < state.Settled || member.Original {
					labels[member.Label] = true
				} else {
					doubtful = append(doubtful, member.Label)
				}
			}
			switch len(doubtful) {
			case 0:
				continue
			case 1: // no other label was free to have its name
				labels[doubtful[0]] = true
			}
			check := valueCheck{column: i, until: state.SettledAt}
			base := catalog.BaseType(c.Type.OID)
			if base.Kind == pgcatalog.Array {
				check.array = true
				base = catalog.BaseType(base.Parts[0])
			}
			if base == used && used.Kind == pgcatalog.Enum {
				check.labels = labels
			}
			checks = append(checks, check)
		}
	}
	return checks
}

func (c valueCheck) passes(row []pgtext.Cell) bool {
	if row == nil || row[c.column].Kind != unbottle.Present {
		return true
	}
	text := row[c.column].Text
	if !c.array {
		return c.labels[string(text)]
	}
	var elements pgtype.Array[*string]
	err := pgtype.NewMap().Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, text, &elements)
	return err == nil && !slices.ContainsFunc(elements.Elements, func(label *string) bool { return label != nil && !c.labels[*label] })
}
