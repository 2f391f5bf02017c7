package mirror

import (
	"fmt"
	"slices"

	"github.com/unbottle/unbottle"
	"github.com/unbottle/unbottle/internal/suggest"
)

// need is a reason for which the target's table cannot take the source's rows as
// they are, and the DDL that removes it.
type need struct {
	text       string
	statements []string
	// manual is set if Evolve leaves it to a person.
	manual bool
}

func (n need) problem() Problem { return Problem{n.text, script(n.statements)} }

// Columns names some columns of each table.
type Columns map[unbottle.TableName][]string

func (c Columns) has(table unbottle.TableName, column string) bool {
	return slices.Contains(c[table], column)
}

// needs returns all that a mirror would wait for. With replacing, the table's rows
// are about to go.
func (m migration) needs(replacing bool) ([]need, error) {
	if m.options.DDL { // the types are the source's own
		return m.computedColumns(), nil
	}
	var needs []need
	if m.target.lacks(m.source) {
		additions, err := m.additions()
		if err != nil {
			return nil, err
		}
		needs = append(needs, need{text: "the target lacks " + m.target.name.String() + " or some of its columns", statements: additions})
	}
	needs = slices.Concat(needs, m.attachments(replacing), m.computedColumns())
	for _, c := range m.source.Columns {
		stored := m.target.column(c.Name)
		if stored == nil || m.options.AcceptLoss.has(m.target.name, c.Name) {
			continue
		}
		holds, err := m.holds(stored, c)
		if err != nil {
			return nil, err
		}
		if holds {
			continue
		}
		chosen, err := m.chooseType(c)
		if err != nil {
			return nil, err
		}
		retyping, err := m.retyping(stored, chosen)
		if err != nil {
			return nil, err
		}
		needs = append(needs, need{statements: []string{retyping}, text: fmt.Sprintf(
			"%s is %s in the target, which may not hold every %s exactly (%s)",
			m.columnName(c.Name), Printable(stored.Type), Printable(c.Type), m.howToAccept(c.Name))})
	}
	return needs, nil
}

// attachments finds two mirrored tables of which one is a partition of the other,
// as after a DETACH on the source alone. Emptying either would take the other's rows.
func (m migration) attachments(replacing bool) (needs []need) {
	for _, r := range m.target.Relatives {
		if replacing && r.Detach != "" && m.mirrored[r.TableName] {
			pair := []string{m.target.name.String(), r.String()}
			slices.Sort(pair)
			needs = append(needs, need{statements: []string{r.Detach},
				text: pair[0] + " and " + pair[1] + " are separate tables in the source, but one is a partition of the other in the target"})
		}
	}
	return needs
}

// computedColumns finds those for which the target was seen to compute another value
// than the source sent.
func (m migration) computedColumns() (needs []need) {
	for _, stored := range m.target.Columns {
		name := stored.Name
		if !m.options.Diverging[Divergence{m.target.name, name, stored.Generated}] {
			continue
		}
		text := "the target computes another value for " + m.columnName(name) + " than the source has (" + m.howToAccept(name) + ")"
		switch {
		case stored.Virtual: // it has no values to keep, and the sink must not go on before it has
			needs = append(needs, need{text: text, manual: true, statements: []string{
				"BEGIN",
				m.alter("DROP COLUMN " + quote(name) + ", ADD COLUMN " + quote(name) + " " + stored.Type),
				"UPDATE " + m.target.only() + " SET " + quote(name) + " = " + stored.Expression,
				"COMMIT",
			}})
		case stored.Generated:
			needs = append(needs, need{text: text, statements: []string{m.alter("ALTER COLUMN " + quote(name) + " DROP EXPRESSION")}})
		case len(m.target.DisableBeforeTriggers) > 0:
			needs = append(needs, need{text: text, statements: m.target.DisableBeforeTriggers, manual: true})
		}
	}
	return needs
}

// unfilled returns a note for each column that the source does not fill. If the
// source dropped it, the target has kept values that someone meant to be gone.
func (m migration) unfilled() (notes []Problem) {
	for _, c := range m.target.Columns {
		if !c.Generated && m.source.ColumnIndex(c.Name) < 0 {
			notes = append(notes, Problem{
				"the source does not send " + m.columnName(c.Name) + "; if it was dropped there, its values stay in the target until you drop it too",
				m.alter("DROP COLUMN " + quote(c.Name) + ";"),
			})
		}
	}
	return notes
}

// columnName prints a column as --accept-loss reads it.
func (m migration) columnName(column string) string {
	const anySchema = "s"
	return m.target.name.String() + unbottle.TableName{Schema: anySchema, Name: column}.String()[len(anySchema):]
}

func (m migration) howToAccept(column string) string {
	return "MirrorOptions.AcceptLoss " + suggest.ShellWord(m.columnName(column)) + " allows that"
}
