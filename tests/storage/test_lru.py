from app.lru import Lru


def kept(cache, keys):
    return "".join(key for key in keys if cache.get(key) is not None)


def test_the_least_recently_used_values_make_room():
    cache = Lru(6, len)
    for key in "abc":
        cache.put(key, "xx")
    cache.get("a")
    cache.put("d", "xxx")
    assert kept(cache, "abcd") == "ad"


def test_a_replaced_or_popped_value_frees_its_room():
    cache = Lru(6, len)
    cache.put("a", "xxxx")
    cache.put("a", "x")
    cache.put("b", "xxxxx")
    assert cache.pop("b") == "xxxxx"
    assert cache.pop("b") is None
    cache.put("c", "xxxxx")
    assert kept(cache, "abc") == "ac"


def test_an_oversized_value_displaces_nothing():
    cache = Lru(3, len)
    cache.put("a", "x")
    cache.put("b", "xxxx")
    assert kept(cache, "ab") == "a"
