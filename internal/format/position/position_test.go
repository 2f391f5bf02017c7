package position

import (
	"strings"
	"testing"
)

const goldenText = "ub1__ty6mHZUMhAAAAAAAAAAKgAAABazdNhI3q2-7wAAAAdgWov_"

var goldenPosition = Hide(Fields{Namespace: 0xfedcba9876543210, Mark: 42, LSN: 0x16_B374D848, MarkDigest: 0xdeadbeef, Subscription: 7})

func TestGoldenPositions(t *testing.T) {
	for text, want := range map[string]Opaque{goldenText: goldenPosition, "": {}} {
		if got := Format(want); got != text {
			t.Errorf("got %q, want %q", got, text)
		}
		if got, err := Parse(" " + text + "\n"); got != want || err != nil {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
}

func TestDamageIsNoticed(t *testing.T) {
	damaged := []string{goldenText + "A"}
	for i := 1; i < len(goldenText); i++ {
		damaged = append(damaged, goldenText[:i], goldenText[:i]+string(goldenText[i]^1)+goldenText[i+1:])
	}
	for _, text := range damaged {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q gave %+v", text, got)
		}
	}
	if _, err := Parse("ub2_" + goldenText[4:]); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later version: got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(goldenText)
	f.Add("16/B374D848")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse(text)
		if err != nil {
			if len(err.Error()) > 1000 {
				t.Fatalf("the error has %d bytes", len(err.Error()))
			}
			return
		}
		if again, err := Parse(Format(p)); again != p || err != nil {
			t.Fatalf("%+v came back as %+v, %v", p, again, err)
		}
	})
}
