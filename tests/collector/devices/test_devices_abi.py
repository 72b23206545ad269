from support.programs import program


def test_our_declarations_agree_with_the_runtimes_headers():
    assert program("devices_abi", flags=["-DAMD_INTERNAL_BUILD"]).is_file()
