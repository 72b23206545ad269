"""rocprofiler-sdk's structures, which rocprofv3's JSON and rocpd share."""
