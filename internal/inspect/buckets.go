package inspect

import "github.com/etcdmend/etcdmend/snapdb"

// Buckets returns the size of each bucket, in the file's order.
func (s *Store) Buckets() ([]snapdb.BucketUsage, error) {
	survey, err := s.survey(func(snapdb.Bucket, *snapdb.Item) error { return nil })
	if err != nil {
		return nil, err
	}
	return survey.Buckets, nil
}

func (s *Store) survey(visit func(snapdb.Bucket, *snapdb.Item) error) (*snapdb.Survey, error) {
	survey, err := s.DB.Survey(visit)
	if err != nil {
		return nil, err
	}
	for _, damage := range survey.Damage {
		s.Skipped.page(damage)
	}
	return survey, nil
}
