package admin

import (
	"context"
	"slices"
	"strings"

	"github.com/unbottle/unbottle/internal/schemaregistry"
)

func (e *examination) checkSchemas(ctx context.Context) (string, error) {
	defer e.Schemas.Close()
	subjects, err := e.Schemas.Subjects(ctx)
	if err != nil {
		return "", err
	}
	subjects = slices.DeleteFunc(subjects, func(subject string) bool { return !strings.HasPrefix(subject, e.Namespace+".") })
	slices.Sort(subjects)
	for _, subject := range slices.Insert(subjects, 0, "") {
		rule, err := e.Schemas.Rule(ctx, subject)
		owner := "subject " + subject
		if subject == "" {
			owner = "the schema registry"
		}
		if err != nil { // a producer need not be allowed to read it
			e.add(Warning, "%s", err)
			break
		}
		if rule != "" {
			e.add(Warning, "%s has the compatibility rule %s, so a migration such as integer to text, or a new key, would stop "+
				"the whole namespace: %s", owner, rule, schemaregistry.Lift(subject))
		}
	}
	return "it answers", nil
}
