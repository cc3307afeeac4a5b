package repo_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"testing"

	"github.com/etcdmend/etcdmend/internal/repo"
	"github.com/etcdmend/etcdmend/verify"
)

func (r testRepo) remove(name string) { must(r.t, os.Remove(r.path(name))) }

func (r testRepo) flipInHeader(name string) {
	const inTheJSON = 90
	content := r.read(name)
	content[inTheJSON] ^= 1
	r.write(name, content)
}

func (r testRepo) flipInBody(name string) {
	const beforeTheChecksum = 50
	content := r.read(name)
	content[len(content)-beforeTheChecksum] ^= 1
	r.write(name, content)
}

func (r testRepo) cutShort(name string) {
	content := r.read(name)
	r.write(name, content[:len(content)-1])
}

func (r testRepo) empty(name string) { r.write(name, nil) }

func TestDamageIsFoundAndCostsOnlyItsMoments(t *testing.T) {
	sound, twin := twoBases(t, repo.Options{}), twoBases(t, repo.Options{})
	equal(t, "the files", sound.basesAndChunks(), []string{base44, base52, chunk45, chunk49, chunk53, chunk57})
	equal(t, "the findings of the sound repo", sound.findings(), map[string]verify.ID{})
	equal(t, "what the sound repo has lost", sound.lost(), nil)

	takeFromTwin := func(r testRepo, name string) { r.write(name, twin.read(name)) }
	takeFirstChunk := func(r testRepo, name string) { r.write(name, r.read(chunk45)) }
	for name, c := range map[string]struct {
		damage func(r testRepo, file string)
		file   string
		id     verify.ID
		lost   []uint64
	}{
		"no marker":                  {testRepo.remove, "etcdmend-repo", repo.PieceMissing, nil},
		"no start of the span":       {testRepo.remove, "000001/span", repo.PieceMissing, nil},
		"no first base":              {testRepo.remove, base44, repo.PieceMissing, []uint64{44, 46, 50}},
		"no second base":             {testRepo.remove, base52, repo.PieceMissing, nil},
		"a bit of the second base":   {testRepo.flipInBody, base52, repo.PieceDamaged, nil},
		"a bit of its header":        {testRepo.flipInHeader, base52, repo.PieceDamaged, nil},
		"no chunk before a base":     {testRepo.remove, chunk49, repo.PieceMissing, []uint64{50}},
		"no chunk after the bases":   {testRepo.remove, chunk53, repo.PieceMissing, []uint64{54, lastEntry}},
		"a bit of the first chunk":   {testRepo.flipInBody, chunk45, repo.PieceDamaged, []uint64{46, 50}},
		"the last chunk cut short":   {testRepo.cutShort, chunk57, repo.PieceDamaged, []uint64{lastEntry}},
		"the last chunk empty":       {testRepo.empty, chunk57, repo.PieceDamaged, []uint64{lastEntry}},
		"a chunk under another name": {takeFirstChunk, chunk49, repo.PieceDamaged, []uint64{50}},
		"a chunk of another repo":    {takeFromTwin, chunk49, repo.PieceDamaged, []uint64{50}},
	} {
		t.Run(name, func(t *testing.T) {
			r := sound.copyFor(t, repo.Options{})
			c.damage(r, c.file)
			equal(t, "the findings", r.findings(), map[string]verify.ID{c.file: c.id})
			equal(t, "the lost entries", r.lost(), c.lost)
		})
	}
}

// resealWith changes a file's header, and gives it the right checksums.
func (r testRepo) resealWith(name, old, changed string) {
	content := r.read(name)
	parts := bytes.SplitN(content[:len(content)-sha256.Size], []byte("\n"), 3)
	header := bytes.Replace(parts[1], []byte(old), []byte(changed), 1)
	content = fmt.Appendf(nil, "etcdmend-repo 1 %x\n%s\n%s", sha256.Sum256(header), header, parts[2])
	sum := sha256.Sum256(content)
	r.write(name, append(content, sum[:]...))
}
