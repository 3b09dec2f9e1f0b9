use std::collections::BTreeSet;

use restante_analysis::cause::mask;

#[test]
fn what_varies_is_hidden() {
    for (text, expected) in [
        ("timeout after 5003 ms (attempt 2/5)", "timeout after * ms (attempt *)"),
        ("balance is -12.50, needs 1,200.00", "balance is *, needs *"),
        ("order f48ebf1a-abcd-434e-9046-047d393e0d1d not found", "order * not found"),
        ("commit deadbeef at 0x7f3a", "commit * at *"),
        ("mailbox <ada.l+shop@mail.example.com> is full.", "mailbox <*> is full."),
        ("connect to 10.0.3.7:5432 or [fe80::ab:1]:80 refused", "connect to * or [*]:* refused"),
        (
            "GET https://api.example.com/orders/77/items?token=abc&x=y gave 502",
            "GET https://api.example.com/orders/*/items?* gave *",
        ),
        ("expired at 2026-12-25T09:57:51.123+00:00", "expired at *"),
        ("expired on Fri, 25 Dec 2026 14:16:24 GMT for good", "expired on * for good"),
        ("invoice 'INV/2026/xq' for ORD-1042 of cus_9s6XKzkNRiz8i3", "invoice '*' for ORD-* of cus_*"),
        ("missing ids [1, 22, 333]", "missing ids [*]"),
        ("pod api-7d9f8b-xkqzp is gone", "pod api-* is gone"),
        ("订单1042不存在，邮箱ada@example.com已满", "订单*不存在，邮箱*已满"),
        ("Заказ №77 для иван@почта.рф не найден", "Заказ №* для * не найден"),
        ("الطلب ١٠٤٢ مفقود", "الطلب * مفقود"),
        ("first\tline  7\nsecond", "first line *"),
    ] {
        assert_eq!(mask(text), expected);
    }
}

#[test]
fn what_tells_failures_apart_is_kept() {
    for text in [
        "KeyError: 'customer_id'",
        "psycopg2.errors.UniqueViolation: duplicate key",
        "Http404Error in get_CustomerName",
        "'utf-8' codec can't decode: ECONNREFUSED",
        "java.lang.NullPointerException in XMLHttpRequest",
        "May not be added to a bad feed",
        "Карта отклонена",
        "库存不足",
    ] {
        assert_eq!(mask(text), text);
    }
}

#[test]
fn random_ids_make_one_group() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut causes = BTreeSet::new();
    for _ in 0..2000 {
        let mut hex = |length| (0..length).map(|_| random.digit(16)).collect::<String>();
        let uuid = [8, 4, 4, 4, 12].map(&mut hex).join("-");
        let short = hex(8);
        let customer: String = (0..14).map(|_| random.alphanumeric()).collect();
        causes.insert(mask(&format!("job {uuid} ({short}) failed for cus_{customer} after {} s", random.f64())));
    }
    assert_eq!(Vec::from_iter(causes), ["job * (*) failed for cus_* after * s"]);
}
