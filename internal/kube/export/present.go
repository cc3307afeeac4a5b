package export

import "slices"

const volumes, claims, services = "persistentvolumes", "persistentvolumeclaims", "services"

// isWatched reports an object whose present state decides what an export can put back, even if it is not selected.
func (o Options) isWatched(key string) bool {
	parsed, _ := o.Roots.Parse(key)
	return slices.Contains([]string{volumes, claims, services}, parsed.Resource)
}

// takeThePresentFrom gives the timeline of a past moment the watched objects of now.
func (t *timeline) takeThePresentFrom(now *timeline) error {
	t.present, t.endsEarly = now.present, true
	for _, c := range t.present {
		value, err := now.values.Get(c.value)
		if err == nil {
			c.value, err = t.values.Put(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
