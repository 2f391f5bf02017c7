package secure

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/unbottle/unbottle/internal/testenv"
	"github.com/unbottle/unbottle/internal/testenv/command"
)

// excerpt returns what lies between two texts on a page of the manual.
func excerpt(t *testing.T, page, from, to string) string {
	content, err := os.ReadFile("../../docs/" + page)
	require.NoError(t, err)
	_, rest, found := strings.Cut(string(content), from)
	if !found {
		t.Fatalf("%s no longer has %q", page, from)
	}
	text, _, _ := strings.Cut(rest, to)
	return text
}

// shop is a namespace with two databases, whose roles have only what the manual grants.
type shop struct {
	*servers
	t              *testing.T
	name           string
	source, target *testenv.DB
	cdc, mirror    string
}

// newShop takes the heading of the manual's way to get a publication.
func (s *servers) newShop(t *testing.T, publication string) *shop {
	p := &shop{servers: s, t: t, name: testenv.Namespace(t), source: testenv.DatabaseOn(t, s.postgres), target: testenv.DatabaseOn(t, s.postgres)}
	p.cdc, p.mirror = "cdc_"+p.source.Name, "mirror_"+p.target.Name
	const tables = `REVOKE ALL ON SCHEMA public FROM PUBLIC;
		CREATE TABLE orders (id int PRIMARY KEY, note text); CREATE TABLE items (id int PRIMARY KEY, "order" int REFERENCES orders);
		ALTER TABLE orders OWNER TO app; ALTER TABLE items OWNER TO app; GRANT USAGE ON SCHEMA public TO app;`
	names := strings.NewReplacer("cdc", p.cdc, "mirror", p.mirror, "DATABASE shop", "DATABASE "+p.source.Name)
	p.source.Exec(t, tables+"INSERT INTO orders VALUES (1, 'first');"+names.Replace(
		excerpt(t, "security.md", "-- every producer\n", "```")+excerpt(t, "security.md", "-- "+publication+"\n", "```")+
			"ALTER ROLE cdc PASSWORD '"+password("postgres")+"'"))
	p.target.Exec(t, tables+names.Replace(
		"CREATE ROLE mirror"+excerpt(t, "sink.md", "CREATE ROLE mirror", "```")+"ALTER ROLE mirror PASSWORD '"+password("postgres")+"'"))
	return p
}

func (p *shop) url(role string, db *testenv.DB) string {
	return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%d/%s?sslmode=verify-full&sslrootcert=%s", role, password("postgres"), p.postgres.Port, db.Name, p.file("ca"))
}

func (p *shop) sourceURL() string { return p.url(p.cdc, p.source) }
func (p *shop) targetURL() string { return p.url(p.mirror, p.target) }

// allow adds the ACLs that the manual lists under some headings.
func (p *shop) allow(headings ...string) {
	for _, heading := range headings {
		section, _, _ := strings.Cut(excerpt(p.t, "security.md", "\n# "+heading+"\n", "\n#"), "```")
		for line := range strings.Lines(strings.ReplaceAll(section, "shop.", p.name+".")) {
			p.addACL(strings.Fields(line))
		}
	}
}

func (p *shop) addACL(words []string) {
	acl, operations := kadm.NewACLs().AllowHosts("*").ResourcePatternType(kadm.ACLPatternLiteral), []kadm.ACLOperation{}
	if slices.Contains(words, "$prefixed") {
		acl.ResourcePatternType(kadm.ACLPatternPrefixed)
	}
	for i, value := range words[1:] {
		switch words[i] {
		case "--allow-principal":
			acl.Allow(value)
		case "--topic":
			acl.Topics(value)
		case "--group":
			acl.Groups(value)
		case "--transactional-id":
			acl.TransactionalIDs(value)
		case "--operation":
			operation, err := kmsg.ParseACLOperation(value)
			require.NoError(p.t, err)
			operations = append(operations, operation)
		}
	}
	created, err := p.kafka.CreateACLs(p.t.Context(), acl.Operations(operations...))
	for _, result := range created {
		err = errors.Join(err, result.Err)
	}
	require.NoError(p.t, err)
	testenv.Eventually(p.t, command.Patience, "the broker to learn of the ACLs", func() bool {
		described, err := p.kafka.DescribeACLs(p.t.Context(), acl)
		return err == nil && !slices.ContainsFunc(described, func(d kadm.DescribeACLsResult) bool { return len(d.Described) == 0 })
	})
}

func (p *shop) wantMirrored() {
	p.t.Helper()
	const digest = "SELECT count(*), md5(string_agg(o::text, '' ORDER BY id)) FROM orders o; TABLE items"
	if got, want := p.target.Query(p.t, digest), p.source.Query(p.t, digest); got != want {
		p.t.Fatalf("the target has %s, want %s", got, want)
	}
}
