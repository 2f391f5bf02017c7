package wire

import (
	"regexp"
	"strings"
	"testing"

	"github.com/unbottle/unbottle"
)

func TestGoldenTopics(t *testing.T) {
	for _, test := range [][2]string{
		{MarksTopic("shop"), "shop._marks"},
		{SchemasTopic("shop"), "shop._schemas"},
		{RequestsTopic("shop"), "shop._requests"},
		{SingleTopic("shop"), "shop.all"},
		{TableTopic("shop", orders), "shop.public.orders"},
		{EscapedTableTopic("shop", orders), "shop.public.orders-86a1f739f809"},
		{TableTopic("shop", items), "shop.My_Schema.Items-55f9ad2bd71b"},
		{FoldTopic("shop.A_b.c"), "shop_a_b_c"},
	} {
		if test[0] != test[1] {
			t.Errorf("got %s, want %s", test[0], test[1])
		}
	}
}

func TestEscapedTopicsAreLegalAndDistinct(t *testing.T) {
	namespace := strings.Repeat("n", maxNamespaceLength)
	legal := regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)
	names := []string{"a", "A", "a_a", "a.a", "a a", "a-a", "é", "\n", "_marks", strings.Repeat("/", 63)}
	taken := map[string]unbottle.TableName{}
	for _, schema := range names {
		for _, name := range names {
			table := unbottle.TableName{Schema: schema, Name: name}
			plain, escaped := TableTopic(namespace, table), EscapedTableTopic(namespace, table)
			if !legal.MatchString(plain) || !legal.MatchString(escaped) {
				t.Errorf("%s gets %q and %q", table, plain, escaped)
			}
			if other, ok := taken[FoldTopic(escaped)]; ok {
				t.Errorf("%s and %s collide", table, other)
			}
			taken[FoldTopic(escaped)] = table
		}
	}
}

func TestCheckNamespace(t *testing.T) {
	longest := strings.Repeat("n", maxNamespaceLength)
	for name, want := range map[string]bool{
		"shop": true, "eu-1": true, longest: true,
		"": false, "Shop": false, "a.b": false, "a_b": false, "a/b": false, "shop\n": false, longest + "n": false,
	} {
		if err := CheckNamespace(name); (err == nil) != want {
			t.Errorf("%q: got %v", name, err)
		}
	}
}
